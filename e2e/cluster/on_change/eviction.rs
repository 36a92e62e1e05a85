//! `on-change: evict` against the real Eviction API. The test plays the part of the Pods' owner.

use serde_json::{Value, json};
use testkit::wait;

use super::env;
use crate::space::{Space, items};

impl Space<'_> {
    /// A ready Pod that reads the Secret `db`. With no node, an eviction removes it at once.
    fn database_pod(&self, name: &str, owner_kind: Option<&str>) -> String {
        let owner = |kind| json!([{ "apiVersion": "example.com/v1", "kind": kind, "name": "db", "uid": kind, "controller": true }]);
        let metadata = json!({
            "labels": { "owner": owner_kind.unwrap_or("none") },
            "annotations": { "certshift.dev/on-change": "evict" },
            "ownerReferences": owner_kind.map_or(json!([]), owner),
        });
        let container = json!({ "name": "app", "image": "none", "env": [env("PASSWORD", "secret", "db", "password")] });
        let path = self.apply(
            "v1 Pod",
            name,
            json!({ "metadata": metadata, "spec": { "containers": [container] } }),
        );
        self.mark_running(&path, "10.0.0.1", "2020-01-01T00:00:00Z");
        path
    }

    fn pod_names(&self) -> String {
        let pods = self.api.get(&format!("/api/v1/namespaces/{}/pods", self.name));
        items(&pods["items"])
            .iter()
            .map(|it| it["metadata"]["name"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    }
}

#[test]
fn pods_go_one_at_a_time_within_their_budget_and_a_new_leader_waits_for_the_replacement() {
    let space = Space::new("evicted");
    space.set("Secret", "db", json!({ "password": "one", "unused": "one" }));
    let flags = "--evict --debounce 0s --rollout-timeout 3s --lease-duration 2s";
    let mut operator = space.operator(flags);
    let pods = [
        ("db-0", Some("Database")),
        ("db-1", Some("Database")),
        ("bare", None),
        ("job", Some("Job")),
    ];
    for (name, owner) in pods {
        space.fingerprint(&space.database_pod(name, owner));
    }
    let spec = json!({ "selector": { "matchLabels": { "owner": "Database" } }, "minAvailable": 1 });
    let budget = space.apply("policy/v1 PodDisruptionBudget", "db", json!({ "spec": spec }));
    let allow = |count: u32| {
        let status = json!({ "observedGeneration": 1, "disruptionsAllowed": count, "currentHealthy": 2, "desiredHealthy": 1, "expectedPods": 2 });
        space.api.patch(&format!("{budget}/status"), &json!({ "status": status }));
    };
    allow(0);

    space.set("Secret", "db", json!({ "password": "two" }));
    assert!(space.wait_for_event("db-1", "RolloutStuck").contains("disruption budget"));
    for name in ["bare", "job"] {
        assert!(space.wait_for_event(name, "NeverUpdates").contains("nothing would replace it"));
    }
    assert_eq!(space.pod_names(), "bare db-0 db-1 job");
    let shown = space.run("status secret/db").stdout;
    assert!(shown.contains("pod/evicted/db-1 (evict)  unknown"), "{shown}");
    allow(9);
    assert_eq!(
        space.wait_for_event("db-1", "Evicted"),
        "evicted, because secret/evicted/db changed"
    );

    operator.process.kill();
    let operator = space.operator(flags);
    operator.process.wait_for("its owner has fewer ready Pods than before");
    assert_eq!(space.pod_names(), "bare db-0 job");
    space.database_pod("db-2", Some("Database"));
    space.wait_for_event("db-0", "Evicted");
    space.fingerprint(&space.database_pod("db-0", Some("Database")));
    let has_note =
        |it: &Value| it["metadata"]["annotations"].get("certshift.dev/evicting").is_some();
    wait::until("the eviction is over", || {
        !has_note(&space.api.get(&space.path("v1 Pod", "db-2")))
    });

    space.set("Secret", "db", json!({ "unused": "two" }));
    space.fingerprint(&space.database_pod("later", None));
    assert_eq!(space.pod_names(), "bare db-0 db-2 job later");
    assert_eq!(
        testkit::net::metric(&operator.admin, "certshift_change_actions_total", "evict"),
        Some(1)
    );
}
