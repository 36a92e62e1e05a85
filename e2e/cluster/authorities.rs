//! `ClusterAuthority`. Its operator manages all namespaces, so each test has a server of its own.

mod cert_manager;
mod isolation;
mod moving;

use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};
use testkit::kube::ApiServer;
use testkit::{net, wait};

use crate::backend::{Backend, ClientCas, SECRET};
use crate::space::{Operator, REPOSITORY, Space, install_definitions, items, object};

pub(crate) const AUTHORITY: &str = "/apis/certshift.dev/v1alpha1/clusterauthorities/internal";
const STATE: &str = "/api/v1/namespaces/default/secrets/authority.internal";
const ROTATE: &str = "rotate clusterauthority/internal";

impl Space<'_> {
    /// Sets or removes the label by which the authority selects this namespace.
    pub(crate) fn set_selected(&self, is_selected: bool) {
        let labels = json!({ "mtls": is_selected.then_some("internal") });
        self.api.patch(
            &format!("/api/v1/namespaces/{}", self.name),
            &json!({ "metadata": { "labels": labels } }),
        );
    }

    /// Applies the authority `internal`, with `spec` added to its selector and a short soak.
    pub(crate) fn authority(&self, spec: Value) {
        let mut whole =
            json!({ "namespaceSelector": { "matchLabels": { "mtls": "internal" } }, "soak": "1s" });
        whole.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        self.api.apply(&object(
            "certshift.dev/v1alpha1 ClusterAuthority",
            "internal",
            json!({ "spec": whole }),
        ));
    }

    /// Selects this namespace, and returns the path of its member `hook` once that is ready.
    fn member(&self) -> String {
        self.set_selected(true);
        let spec = json!({ "authorityRef": { "name": "internal" }, "services": [{ "name": "hook", "ports": [443] }] });
        let path = self.certificate("hook", spec);
        self.wait_for_condition(&path, "Ready", "Written");
        path
    }

    /// A replica of the Deployment `hook` that reloads.
    fn replica(&self, name: &str) -> Backend {
        self.service("hook");
        let owner = json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "hook-5d8f", "uid": "1", "controller": true });
        let metadata = json!({
            "annotations": { "certshift.dev/on-change": "reload" },
            "labels": { "pod-template-hash": "5d8f" },
            "ownerReferences": [owner],
        });
        Backend::start(self, name, metadata)
    }

    fn config_map(&self) -> String {
        self.path("v1 ConfigMap", "internal-ca")
    }

    /// Waits until this namespace's ConfigMap has the authority's bundle, and returns that.
    #[track_caller]
    pub(crate) fn wait_for_bundle(&self) -> String {
        wait::for_value("the ConfigMap has the bundle", || {
            let bundle = self.api.get(AUTHORITY)["status"]["bundle"].as_str()?.to_owned();
            (!bundle.is_empty() && self.api.get(&self.config_map())["data"]["ca.crt"] == bundle)
                .then_some(bundle)
        })
    }

    #[track_caller]
    fn wait_until_held_by(&self, phase: &str, holder: &str) -> Value {
        let is_held = |it: &Value| {
            it["status"]["phase"] == phase && it["status"]["heldBy"] == json!([holder])
        };
        self.api.wait_for(AUTHORITY, &format!("is held in {phase} by {holder}"), is_held)["status"]
            .take()
    }
}

fn start_operator(space: &Space<'_>) -> Operator {
    let operator = space.unconfined_operator("--state-namespace default --lease-duration 4s");
    operator.process.wait_for("leading");
    operator
}

fn start_server() -> ApiServer {
    let server = ApiServer::start();
    install_definitions(&server);
    server
}

fn count_cas(pem: &str) -> usize {
    pem.matches("BEGIN CERTIFICATE").count()
}

#[test]
fn a_rotation_waits_for_every_namespace_while_others_join_and_leave() {
    let server = start_server();
    let [shop, web, late] = ["shop", "web", "late"].map(|name| Space::on(&server, name));
    let operator = start_operator(&shop);
    shop.authority(json!({}));
    let members = [shop.member(), web.member()];
    let backends = [shop.replica("hook-1"), shop.replica("hook-2"), web.replica("hook-1")];
    backends.iter().for_each(|backend| backend.state.restart(ClientCas::Reloaded));
    let first = shop.wait_for_bundle();
    assert_eq!(
        [web.wait_for_bundle(), web.secret_key(SECRET, "ca.crt")],
        [first.clone(), first.clone()]
    );
    let status = wait::for_value("all three Pods are current", || {
        Some(shop.wait_for_condition(AUTHORITY, "Verified", "Current"))
            .filter(|it| it["counts"]["currentPods"] == 3)
    });
    assert_eq!([&status["counts"]["namespaces"], &status["counts"]["certificates"]], [2, 2]);
    assert!(late.api.get(&late.config_map()).is_null());
    let refusal = shop.run("rotate hook --authority").expect(1).stderr;
    assert!(refusal.contains("certshift rotate clusterauthority/internal"), "{refusal}");

    // One Pod in one namespace keeps every leaf on the old CA.
    backends[1].state.stop_reloading();
    let leaf = web.secret_key(SECRET, "tls.crt");
    shop.run(ROTATE).expect(0);
    let detail = "has 1 of 2 Pods stale: hook-2 has not loaded the newest CA";
    shop.api.wait_for(AUTHORITY, "names the Pod", |it| {
        it["status"]["consumers"][0]["detail"] == detail
    });
    shop.wait_until_held_by("Trusting", "deployment/shop/hook");
    assert_eq!((count_cas(&web.wait_for_bundle()), web.secret_key(SECRET, "tls.crt")), (2, leaf));
    let shown = shop.run("status clusterauthority/internal").stdout;
    assert!(shown.contains("Held by:\n  deployment/shop/hook\n"), "{shown}");
    assert_eq!(
        net::metric(&operator.admin, "certshift_rotation_held", "cluster_authority"),
        Some(1)
    );

    // A namespace that joins now gets both CAs, and a leaf that everyone trusts already.
    late.member();
    assert_eq!(late.secret_key(SECRET, "ca.crt"), late.wait_for_bundle());
    late.dir.write("first.crt", &first);
    let (cas, leaf) = (
        late.dir.join("first.crt"),
        late.dir.write("leaf.crt", late.secret_key(SECRET, "tls.crt")),
    );
    server.shell(&format!("openssl verify -CAfile {} {}", cas.display(), leaf.display())).expect(0);

    // One that leaves holds nothing, and keeps what it has.
    let kept = shop.wait_for_bundle();
    shop.set_selected(false);
    shop.wait_for_condition(&members[0], "Ready", "Forbidden");
    shop.run(&format!("{ROTATE} --wait --timeout 2m")).expect(0);
    let second = web.wait_for_bundle();
    assert!(count_cas(&second) == 1 && second != first);
    assert_eq!(shop.api.get(&shop.config_map())["data"]["ca.crt"], kept);
    shop.set_selected(true);
    assert_eq!(shop.wait_for_bundle(), second);
    shop.wait_for_condition(AUTHORITY, "Verified", "Stale");

    // maxHold goes on without it, and says so.
    shop.authority(json!({ "maxHold": "3s" }));
    shop.run(ROTATE).expect(0);
    operator.process.wait_for("Switching: it has been held for longer than maxHold, and goes on without deployment/shop/hook");
    backends[1].state.reloads.store(true, Relaxed);
    shop.wait_for_phase(AUTHORITY, "Steady");
    shop.wait_for_condition(AUTHORITY, "Verified", "Current");

    let page = net::http("GET", &operator.admin, "/metrics").unwrap().1;
    let reference =
        std::fs::read_to_string(format!("{REPOSITORY}/docs/reference/monitoring.md")).unwrap();
    for name in ["cluster_authority_condition", "cluster_authority_users"] {
        assert!(
            page.contains(&format!("certshift_{name}{{"))
                && reference.contains(&format!("`{name}`"))
        );
    }
    let listed = shop.run("status -A -o json").json();
    assert_eq!(listed["cluster_authorities"][0]["config_map"], "internal-ca");
}

#[test]
fn the_ca_outlives_its_resource_and_a_lost_or_older_state_is_rotated_away_from() {
    let server = start_server();
    let shop = Space::on(&server, "shop");
    let operator = start_operator(&shop);
    shop.authority(json!({}));
    let (member, backend) = (shop.member(), shop.replica("hook-1"));
    shop.api.apply(&shop.configuration("Validating", &[shop.webhook("hook")]));
    let traffic = shop.admissions(|| backend.state.admitted.load(Relaxed) > 0);
    let (first, leaf) = (shop.wait_for_bundle(), shop.secret_key(SECRET, "tls.crt"));

    shop.api.delete(AUTHORITY);
    shop.wait_for_condition(&member, "Ready", "NotFound");
    assert_eq!(shop.api.get(&shop.config_map())["data"]["ca.crt"], first);
    shop.authority(json!({}));
    shop.wait_for_condition(&member, "Ready", "Written");
    assert_eq!((shop.wait_for_bundle(), shop.secret_key(SECRET, "tls.crt")), (first.clone(), leaf));

    let backup = json!({ "data": shop.api.get(STATE)["data"] });
    let mut seen = vec![first];
    for (round, damage) in [None, Some(&backup)].into_iter().enumerate() {
        match damage {
            None => shop.api.delete(STATE),
            Some(older) => drop(shop.api.patch(STATE, older)),
        }
        operator.process.wait_for_nth("the bundles hold a CA whose key is not here", round + 1);
        operator.process.wait_for_nth("clusterauthority/internal: Steady: no bundle", round + 1);
        shop.wait_for_phase(AUTHORITY, "Steady");
        let bundle = shop.wait_for_bundle();
        assert!(count_cas(&bundle) == 1 && !seen.contains(&bundle));
        seen.push(bundle);
    }
    traffic.assert_none_failed("a deleted authority, a lost state and an older one");

    shop.run(&format!("{ROTATE} --compromised --yes --wait --timeout 2m")).expect(0);
    assert!(!seen.contains(&shop.wait_for_bundle()));
    assert_eq!(shop.secret_key(SECRET, "ca.crt"), shop.wait_for_bundle());
    assert!(items(&shop.api.get(AUTHORITY)["status"]["problems"]).is_empty());
}
