//! What handshakes show about the CAs that Pods trust, and what is done about a Pod that lags.

use serde_json::{Value, json};
use testkit::kube::pod_address;
use testkit::wait;

use crate::backend::{Backend, ClientCas, SECRET};
use crate::on_change::DEPLOYMENT;
use crate::space::{Space, items};

impl Space<'_> {
    /// A Deployment that mounts the Secret, with its ReplicaSet. Returns its path, and the metadata
    /// for its Pods.
    pub(crate) fn owner(&self, name: &str, on_change: &str) -> (String, Value) {
        let uses = json!({ "volume": { "secret": { "secretName": SECRET } } });
        let deployment = self.workload(DEPLOYMENT, name, on_change, uses);
        let owned_by = |kind: &str, path: &str| {
            let uid = &self.api.get(path)["metadata"]["uid"];
            json!({ "ownerReferences": [{ "apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true }] })
        };
        let spec = &self.api.get(&deployment)["spec"];
        let spec = json!({ "selector": spec["selector"], "template": spec["template"] });
        let fields = json!({ "metadata": owned_by("Deployment", &deployment), "spec": spec });
        let set = self.apply("apps/v1 ReplicaSet", name, fields);
        (deployment, owned_by("ReplicaSet", &set))
    }

    /// A certificate with one Pod that asks for client certificates. Returns the paths of the
    /// certificate and of the Pod's Deployment.
    fn mutual_tls_server(
        &self,
        on_change: &str,
        client_cas: ClientCas,
    ) -> (String, String, Backend) {
        self.service("hook");
        let (deployment, metadata) = self.owner("db", on_change);
        let backend = Backend::start(self, "db-1", metadata);
        backend.state.restart(client_cas);
        let spec = json!({ "services": [{ "name": "hook", "ports": [443] }], "authority": { "soak": "1s" } });
        let certificate = self.certificate("hook", spec);
        self.wait_for_condition(&certificate, "Verified", "Current");
        (certificate, deployment, backend)
    }
}

#[test]
fn a_pod_that_is_seen_to_lack_the_new_ca_holds_trusting_until_reload_or_restart_restarts_it() {
    let space = Space::new("lacks-ca");
    let _operator = space.operator("--debounce 0s");
    let (certificate, deployment, backend) = space.mutual_tls_server("reload", ClientCas::ReadOnce);
    space.run("rotate hook --authority").expect(0);
    let problem = space.wait_for_problem(&certificate, "stale");
    assert!(problem["fix"].as_str().unwrap().contains("reload-or-restart"), "{problem}");
    let status = space.api.get(&certificate)["status"].take();
    assert_eq!(
        (&status["phase"], &status["heldBy"]),
        (&json!("Trusting"), &json!(["pod/lacks-ca/db-1"]))
    );
    assert_eq!(status["consumers"][0]["basis"], "seen");
    assert!(space.events("db", "Restarted").is_empty());

    space.annotate(&deployment, "certshift.dev/on-change", json!("reload-or-restart"));
    for (restarts, why) in [(1, "has not loaded the newest CA"), (2, "still trusts the old CA")] {
        wait::until("it is restarted", || space.events("db", "Restarted").len() == restarts);
        assert!(space.events("db", "Restarted").iter().any(|event| event.contains(why)));
        backend.state.restart(ClientCas::ReadOnce);
        space.restart_container(&backend.pod);
    }
    space.wait_for_phase(&certificate, "Steady");
    assert_eq!(
        space.wait_for_condition(&certificate, "Verified", "Current")["problems"],
        json!([])
    );
    assert_eq!(space.events("db", "Restarted").len(), 2);
}

#[test]
fn a_pod_that_keeps_a_retired_ca_is_named_and_holds_nothing() {
    let space = Space::new("keeps-ca");
    let _operator = space.operator("");
    let (certificate, _, backend) = space.mutual_tls_server("reload", ClientCas::OnlyAdded);
    let old = space.api.get(&certificate)["status"]["authorities"][0]["subject"].take();
    let note = format!("pod/keeps-ca/db-1 still trusts {}", old.as_str().unwrap());
    let progress = space.run("rotate hook --authority --wait").expect(0).stdout;
    assert!(progress.contains(&note), "{progress}");
    assert_eq!(space.wait_for_problem(&certificate, "still-trusts")["severity"], "warning");
    let shown = space.run("status").expect(1).stdout;
    assert!(shown.contains("BASIS") && shown.contains("still trusts a retired CA"), "{shown}");

    let failure = space.run("rotate hook --compromised --yes --wait").expect(1).stderr;
    assert!(failure.contains("a compromised one among them"), "{failure}");
    space.wait_for_condition(&certificate, "Verified", "StillTrusts");
    assert_eq!(space.run("status -o json").expect(1).codes(), ["still-trusts"]);

    backend.state.restart(ClientCas::Reloaded);
    space.restart_container(&backend.pod);
    assert_eq!(
        space.wait_for_condition(&certificate, "Verified", "Current")["problems"],
        json!([])
    );
}

#[test]
fn a_compromise_names_the_resource_that_has_taken_the_ca_over_with_a_service() {
    let space = Space::new("shared-ca");
    let _operator = space.operator("");
    let (first, _, _backend) = space.mutual_tls_server("reload", ClientCas::Reloaded);
    let mut webhook = space.webhook("hook");
    webhook["failurePolicy"] = json!("Ignore");
    space.api.apply(&space.configuration("Validating", &[webhook]));
    wait::until("it is injected", || {
        space.api.get(&first)["status"]["bundles"][0]["injected"] == true
    });
    space.api.patch(&first, &json!({ "spec": { "services": [{ "name": "other" }] } }));
    let spec = json!({ "secretName": "second", "services": [{ "name": "hook" }] });
    let second = space.certificate("second", spec);
    wait::until("it trusts both", || {
        items(&space.api.get(&second)["status"]["authorities"]).len() == 2
    });
    let said = space.run("rotate hook --compromised --yes").expect(0).stdout;
    assert!(
        said.contains("also run: certshift rotate second -n shared-ca --compromised"),
        "{said}"
    );
}

#[test]
fn a_healthy_rotation_with_a_standby_logs_no_warning() {
    let space = Space::new("standby");
    let operator = space.operator("");
    let (certificate, ..) = space.mutual_tls_server("reload", ClientCas::Reloaded);
    let owners = space.api.get(&space.path("v1 Pod", "db-1"))["metadata"]["ownerReferences"].take();
    space.pod("db-2", "hook", &pod_address(), json!({ "ownerReferences": owners }));
    space.run("rotate hook --authority --wait").expect(0);
    let status = space.wait_for_condition(&certificate, "Verified", "Current");
    let bases: Vec<_> = items(&status["consumers"]).iter().map(|it| it["basis"].as_str()).collect();
    assert_eq!(bases, [Some("seen"), Some("declared")]);
    assert_eq!(operator.process.count("WARN"), 0, "{}", operator.process.log());

    // The API server may call any replica.
    let mut webhook = space.webhook("hook");
    webhook["failurePolicy"] = json!("Ignore");
    space.api.apply(&space.configuration("Validating", &[webhook]));
    space.wait_for_condition(&certificate, "Verified", "Unverified");
}
