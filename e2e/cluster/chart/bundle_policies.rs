//! The chart's policies on who may ask for the certificate of a Service that the API server calls.

use serde_json::{Value, json};
use testkit::kube::ApiServer;
use testkit::wait;

use crate::space::{REPOSITORY, Space, install_definitions, object};
use crate::webhook::CERTIFICATE;

const OPT_IN: &str = "certshift.dev/allow-injection";
/// Each kind that can call a Service, with the Service that it calls in these tests.
const CALLERS: [(&str, &str); 4] = [
    ("ValidatingWebhookConfiguration", "validating"),
    ("MutatingWebhookConfiguration", "mutating"),
    ("APIService", "aggregated"),
    ("CustomResourceDefinition", "converting"),
];

#[test]
fn only_someone_who_may_write_a_cabundle_may_ask_for_its_certificate() {
    let server = ApiServer::start();
    install_definitions(&server);
    let (space, other) = (with_tenant(&server, "app"), with_tenant(&server, "other"));
    create_callers(&space);
    let existing = spec(&["validating"], json!({ "adopt": true }));
    write(&space, "tenant", "existing", &existing, "").unwrap();
    helm(&server, "install");
    wait_until_refused(&space);

    a_tenant_gains_no_cabundle(&space);
    a_tenant_keeps_what_exists(&space);
    ask(&other, "tenant", &spec(&["validating", "aggregated"], json!({}))).unwrap();
    the_right_to_update_one_caller_covers_only_that_one(&space);
    ask(&space, "", &spec(&CALLERS.map(|it| it.1), json!({ "adopt": true }))).unwrap();
    only_an_administrator_opts_a_namespace_in(&space);
}

/// The API server stops its watch of a policy's parameters when the policy is deleted. If that watch
/// did not start again, the policy would admit everything that it has not seen.
#[test]
fn the_policies_see_new_callers_after_a_reinstall_and_after_a_restart_of_the_api_server() {
    let server = ApiServer::start();
    install_definitions(&server);
    let first = with_tenant(&server, "first");
    helm(&server, "install");
    create_callers(&first);
    wait_until_refused(&first);

    server.shell("helm uninstall certshift -n certshift").expect(0);
    wait::until("the policies are gone", || {
        ask(&first, "tenant", &spec(&CALLERS.map(|it| it.1), json!({ "adopt": true }))).is_ok()
    });
    helm(&server, "install");
    wait_until_refused(&first);
    let second = with_tenant(&server, "second");
    create_callers(&second);
    wait_until_refused(&second);

    server.halt();
    server.resume();
    for (_, service) in CALLERS {
        ask(&first, "tenant", &spec(&[service], json!({}))).unwrap_err();
    }
    let third = with_tenant(&server, "third");
    create_callers(&third);
    wait_until_refused(&third);

    // An operator that is confined to a namespace leaves the others' resources alone.
    helm(&server, "upgrade --set operator.namespace=first");
    wait::until("another namespace is not guarded", || {
        ask(&third, "tenant", &spec(&CALLERS.map(|it| it.1), json!({ "adopt": true }))).is_ok()
    });
    wait_until_refused(&first);
}

#[test]
#[cfg(feature = "long")]
fn the_policies_hold_with_a_thousand_webhook_configurations() {
    use std::time::{Duration, Instant};

    let server = ApiServer::start();
    install_definitions(&server);
    let space = with_tenant(&server, "app");
    helm(&server, "install");
    create_callers(&space);
    wait_until_refused(&space);
    let median_time = || {
        let mut times: [Duration; 11] = std::array::from_fn(|_| {
            let began = Instant::now();
            ask(&space, "tenant", &spec(&["plain"], json!({}))).unwrap();
            began.elapsed()
        });
        times.sort();
        times[5]
    };
    let (before, mut admitted) = (median_time(), 0);
    for number in 0..1000 {
        let service = format!("hook-{number}");
        space.api.apply(&configuration(&space, "ValidatingWebhookConfiguration", &service));
        if number % 20 == 19 {
            let is_refused = || ask(&space, "tenant", &spec(&[&service], json!({}))).is_err();
            admitted += usize::from(!is_refused());
            wait::until("the newest webhook is guarded", is_refused);
        }
    }
    println!(
        "a ServiceCertificate takes {before:.0?} to admit, and {:.0?} with 1,000 webhook configurations; \
         {admitted} of 50 were admitted right after their webhook was created",
        median_time()
    );
}

fn a_tenant_gains_no_cabundle(space: &Space) {
    for (kind, service) in CALLERS {
        for fields in [json!({}), json!({ "external": {} })] {
            let refusal = ask(space, "tenant", &spec(&["plain", service], fields)).unwrap_err();
            let fix = format!("kubectl label namespace app {OPT_IN}=true");
            assert!(refusal.contains(kind) && refusal.ends_with(&fix), "{refusal}");
        }
    }
    ask(space, "tenant", &spec(&["plain"], json!({ "external": {} }))).unwrap();
    write(space, "tenant", "own", &spec(&["plain"], json!({})), "").unwrap();
    write(space, "", "granted", &spec(&["mutating"], json!({ "adopt": false })), "").unwrap();
    for (name, changed, reason) in [
        ("own", spec(&["plain", "mutating"], json!({})), "calls the Service mutating"),
        ("own", spec(&["plain"], json!({ "adopt": true })), "adopt also takes over"),
        ("granted", spec(&["mutating"], json!({ "external": {} })), "calls the Service mutating"),
        ("granted", spec(&["mutating"], json!({ "adopt": true })), "only someone who may update"),
        (
            "existing",
            spec(&["validating", "new"], json!({ "adopt": true })),
            "adopt also takes over",
        ),
    ] {
        let refusal = write(space, "tenant", name, &changed, "").unwrap_err();
        assert!(refusal.contains(reason), "{name}: {refusal}");
    }
}

fn a_tenant_keeps_what_exists(space: &Space) {
    for kept in [
        spec(&["validating"], json!({ "adopt": true })),
        spec(&["validating"], json!({ "adopt": true, "lifetime": "30d" })),
        spec(&["validating", "new"], json!({})),
    ] {
        write(space, "tenant", "existing", &kept, "").unwrap();
    }
    let (tenant, path) = (space.api.as_user("tenant"), space.path(CERTIFICATE, "existing"));
    let annotated = json!({ "metadata": { "annotations": { "certshift.dev/rotate": "{}" } } });
    tenant.try_patch(&path, &annotated).unwrap();
    let operator = space.api.as_user("system:serviceaccount:certshift:certshift");
    operator.try_patch(&format!("{path}/status"), &json!({ "status": { "reason": "x" } })).unwrap();
    tenant.delete(&path);
}

fn the_right_to_update_one_caller_covers_only_that_one(space: &Space) {
    let script = "kubectl -n app create rolebinding owner --role tenant --user owner
        kubectl create clusterrole owner --verb update --resource validatingwebhookconfigurations --resource-name app-validating
        kubectl create clusterrolebinding owner --clusterrole owner --user owner";
    space.server.shell(script).expect(0);
    wait::until("the webhook's owner may ask", || {
        ask(space, "owner", &spec(&["validating"], json!({}))).is_ok()
    });
    ask(space, "owner", &spec(&["validating", "mutating"], json!({}))).unwrap_err();
    ask(space, "owner", &spec(&["validating"], json!({ "adopt": true }))).unwrap_err();
}

fn only_an_administrator_opts_a_namespace_in(space: &Space) {
    let (tenant, path) = (space.api.as_user("tenant"), "/api/v1/namespaces/app");
    let label = |name: &str, value: Value| json!({ "metadata": { "labels": { name: value } } });
    tenant.try_patch(path, &label(OPT_IN, json!("false"))).unwrap();
    let mut labelled = space.api.get(path);
    labelled["metadata"]["labels"][OPT_IN] = json!("true");
    for subresource in ["", "/status", "/finalize"] {
        let put = tenant.call("PUT", &format!("{path}{subresource}"), Some(("json", &labelled)));
        assert!(put.unwrap_err().contains("may set the label"), "{subresource}");
    }

    space.api.patch(path, &label(OPT_IN, json!("true")));
    wait::until("the tenant may adopt", || {
        ask(space, "tenant", &spec(&CALLERS.map(|it| it.1), json!({ "adopt": true }))).is_ok()
    });
    tenant.try_patch(path, &label("team", json!("a"))).unwrap();
    tenant.try_patch(path, &label(OPT_IN, Value::Null)).unwrap();
    wait_until_refused(space);
}

fn helm(server: &ApiServer, command: &str) {
    let chart = format!("{REPOSITORY}/deploy/chart -n certshift --create-namespace --skip-crds");
    server.shell(&format!("helm {command} certshift {chart}")).expect(0);
}

/// A namespace in which the user `tenant` may do anything, even to the Namespace itself.
fn with_tenant<'a>(server: &'a ApiServer, name: &str) -> Space<'a> {
    let space = Space::on(server, name);
    let rules = json!([{ "apiGroups": ["*"], "resources": ["*"], "verbs": ["*"] }]);
    space.apply("rbac.authorization.k8s.io/v1 Role", "tenant", json!({ "rules": rules }));
    server
        .shell(&format!("kubectl -n {name} create rolebinding tenant --role tenant --user tenant"))
        .expect(0);
    wait::until("the tenant may ask for a Service that nothing calls", || {
        ask(&space, "tenant", &spec(&["plain"], json!({}))).is_ok()
    });
    space
}

fn create_callers(space: &Space) {
    let [validating, mutating, (_, aggregated), (_, converting)] = CALLERS;
    for (kind, service) in [validating, mutating] {
        space.api.apply(&configuration(space, kind, service));
    }
    let (mut service, mut crd) = (space.api_service(), space.converted_definition());
    service["spec"]["service"]["name"] = json!(aggregated);
    crd["spec"]["conversion"]["webhook"]["clientConfig"] = space.client_config(converting, "/");
    space.api.apply(&service);
    space.api.apply(&crd);
}

/// A configuration whose first webhook calls a URL, and whose second calls `service`.
fn configuration(space: &Space, kind: &str, service: &str) -> Value {
    let mut by_url = space.webhook("url");
    by_url["clientConfig"] = json!({ "url": "https://127.0.0.1:1/" });
    object(
        &format!("admissionregistration.k8s.io/v1 {kind}"),
        &format!("{}-{service}", space.name),
        json!({ "webhooks": [by_url, space.webhook(service)] }),
    )
}

fn wait_until_refused(space: &Space) {
    for (kind, service) in CALLERS {
        wait::until(&format!("the {kind} is guarded in {}", space.name), || {
            let asked = ask(space, "tenant", &spec(&[service], json!({})));
            asked.is_err_and(|refusal| refusal.contains(&format!("calls the Service {service}")))
        });
    }
    wait::until("adoption is guarded", || {
        let asked = ask(space, "tenant", &spec(&["plain"], json!({ "adopt": true })));
        asked.is_err_and(|refusal| refusal.contains("adopt also takes over"))
    });
}

fn spec(services: &[&str], mut fields: Value) -> Value {
    fields["secretName"] = json!("tls");
    fields["services"] = services.iter().map(|name| json!({ "name": name })).collect();
    fields
}

/// Creates a ServiceCertificate as a dry run.
fn ask(space: &Space, user: &str, spec: &Value) -> Result<(), String> {
    write(space, user, "new", spec, "dryRun=All")
}

/// An empty `user` is the administrator.
fn write(space: &Space, user: &str, name: &str, spec: &Value, query: &str) -> Result<(), String> {
    let client = if user.is_empty() { space.api.clone() } else { space.api.as_user(user) };
    let certificate = space.object(CERTIFICATE, name, json!({ "spec": spec }));
    client.try_apply(&certificate, query).map(drop)
}
