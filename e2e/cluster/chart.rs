//! The chart's roles and admission policies, and the files that are generated from it.

mod authority_policies;
mod bundle_policies;
mod options;
mod upgrade;

use serde_json::{Value, json};
use testkit::kube::{ApiServer, base64};
use testkit::{Process, wait};

use crate::backend::SECRET;
use crate::on_change::{DEPLOYMENT, env};
use crate::space::{REPOSITORY, Space, install_definitions, object};
use crate::webhook::CERTIFICATE;

const ACCOUNT: &str = "system:serviceaccount:certshift:certshift";

#[test]
fn the_generated_files_are_current() {
    let space = Space::new("generated");
    let (binary, into) = (Process::built("certshift"), space.dir.path().display());
    let script = format!(
        "cd {REPOSITORY} && helm lint --strict deploy/chart --kube-version 1.34.0 --set agent.enabled=true && CERTSHIFT={} scripts/generate {into}
        for file in crds chart/files certshift.yaml; do diff -ru deploy/$file {into}/$file; done",
        binary.display()
    );
    space.server.shell(&script).expect(0);
}

#[test]
fn the_operator_works_within_its_roles_and_can_change_no_other_field() {
    let server = ApiServer::start();
    install_definitions(&server);
    server.shell(&format!("kubectl apply -f {REPOSITORY}/deploy/certshift.yaml")).expect(0);
    let (space, account) = (Space::on(&server, "app"), server.client.as_user(ACCOUNT));
    let token = space.object("v1 Secret", "token", json!({ "type": "kubernetes.io/service-account-token", "metadata": { "annotations": { "kubernetes.io/service-account.name": "default" } } }));
    wait::until("the policy is in force", || {
        let created = account.call(
            "POST",
            "/api/v1/namespaces/app/secrets?dryRun=All",
            Some(("json", &token)),
        );
        created.is_err_and(|error| error.contains("may create only"))
    });

    space.act_as(Some(ACCOUNT));
    let operator =
        space.unconfined_operator("--state-namespace certshift --debounce 0s --keda-version 2.17");
    let (service, crd) = (
        server.client.apply(&space.api_service()),
        server.client.apply(&space.converted_definition()),
    );
    space.set("Secret", "db", json!({ "password": "one" }));
    let uses = json!({ "env": [env("PASSWORD", "secret", "db", "password")] });
    let workloads = ["apps/v1 DaemonSet", DEPLOYMENT]
        .map(|kind| space.workload(kind, "web", "restart", uses.clone()));
    let scaled = ["ScaledObject", "ScaledJob"].map(|kind| {
        space.scaled(
            kind,
            "queue",
            json!({ "metadata": { "passwordFromEnv": "PASSWORD" } }),
            uses.clone(),
        )
    });
    workloads.iter().chain(&scaled).for_each(|path| drop(space.fingerprint(path)));
    space.set("Secret", "db", json!({ "password": "two" }));
    wait::until("all four are acted on", || {
        space.events("web", "Restarted").len() == 2 && space.events("queue", "Nudged").len() == 2
    });
    let (_, configuration, traffic) =
        space.running_webhook(json!({ "authority": { "soak": "1s" } }));
    space.act_as(None);
    space.run("rotate hook --authority --wait").expect(0);
    traffic.assert_none_failed("within the chart's roles");
    assert_eq!(operator.process.count("grant ") + operator.process.count("denied"), 0);

    let replace = |path: &str, value: Value| json!([{ "op": "add", "path": path, "value": value }]);
    let pod = space.path("v1 Pod", "hook-1");
    for (path, patch) in [
        (&configuration, replace("/webhooks/0/clientConfig/service/name", json!("other"))),
        (&configuration, replace("/webhooks/0/failurePolicy", json!("Ignore"))),
        (&configuration, json!([{ "op": "remove", "path": "/webhooks/0" }])),
        (&service, replace("/spec/service/name", json!("other"))),
        (&crd, replace("/spec/conversion/webhook/clientConfig/service/path", json!("/other"))),
        (&workloads[1], replace("/spec/template/spec/serviceAccountName", json!("admin"))),
        (&workloads[1], replace("/spec/template/metadata/annotations/other", json!("x"))),
        (&workloads[1], replace("/spec/paused", json!(true))),
        (&pod, replace("/spec/containers/0/image", json!("other"))),
        (&pod, replace("/metadata/labels/app", json!("other"))),
        (&scaled[0], replace("/spec/maxReplicaCount", json!(1))),
        (&scaled[1], replace("/spec/maxReplicaCount", json!(1))),
        (&space.path("v1 Secret", "db"), replace("/data/password", json!(base64("three")))),
    ] {
        let refusal = account
            .call("PATCH", path, Some(("json-patch+json", &patch)))
            .expect_err(&patch.to_string());
        assert!(refusal.contains("certshift may"), "{patch}: {refusal}");
    }

    let delete = |namespace: &str, kind: &str| {
        let fields = json!({ "metadata": { "namespace": namespace }, "type": kind });
        account.call("DELETE", &server.client.apply(&object("v1 Secret", "unused", fields)), None)
    };
    delete("certshift", "certshift.dev/state").unwrap();
    assert!(delete("certshift", "Opaque").unwrap_err().contains("may delete only its own state"));
    assert!(delete("app", "certshift.dev/state").unwrap_err().contains("cannot delete"));
    account.call("GET", "/api/v1/services", None).unwrap();

    let rules = json!([
        { "apiGroups": ["certshift.dev"], "resources": ["servicecertificates"], "verbs": ["create", "patch"] },
        { "apiGroups": [""], "resources": ["secrets"], "resourceNames": ["own"], "verbs": ["update"] },
    ]);
    space.apply("rbac.authorization.k8s.io/v1 Role", "tenant", json!({ "rules": rules }));
    server.shell("kubectl -n app create rolebinding tenant --role tenant --user tenant").expect(0);
    let name = |secret: &str| {
        let mut certificate = object(
            CERTIFICATE,
            secret,
            json!({ "spec": { "secretName": secret, "services": [{ "name": "x" }] } }),
        );
        certificate["metadata"]["namespace"] = json!("app");
        server.client.as_user("tenant").try_apply(&certificate, "")
    };
    wait::until("a tenant may name its own Secret", || name("own").is_ok());
    assert!(name(SECRET).unwrap_err().contains("only someone who may update the Secret hook-tls"));

    // One that is confined to a namespace works there, and may touch no other's caBundle.
    let confined = Space::on(&server, "team");
    server.shell(&format!("helm template team {REPOSITORY}/deploy/chart -n team --kube-version 1.34.0 --set operator.namespace=team | kubectl apply -f -")).expect(0);
    let user = "system:serviceaccount:team:team-certshift";
    let patch = replace("/webhooks/0/clientConfig/caBundle", json!("Cg=="));
    wait::until("its policy is in force", || {
        let patched = server.client.as_user(user).call(
            "PATCH",
            &format!("{configuration}?dryRun=All"),
            Some(("json-patch+json", &patch)),
        );
        patched.is_err_and(|error| error.contains("calls a Service in team"))
    });
    drop(operator);
    confined.act_as(Some(user));
    let operator = confined.operator("");
    confined.running_webhook(json!({})).2.assert_none_failed("confined");
    assert_eq!(testkit::net::status(&operator.admin)["problems"], json!([]));
}
