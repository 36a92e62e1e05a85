//! Argo Rollouts. No Argo controller runs here.

use serde_json::json;
use testkit::{net, wait};

use super::{DEPLOYMENT, EAGER, env, restarted_at, template};
use crate::space::Space;

const ROLLOUT: &str = "argoproj.io/v1alpha1 Rollout";

impl Space<'_> {
    /// A Rollout that has the template and the selector of the Deployment `NAME-template`.
    fn referring_rollout(&self, name: &str, mode: &str) -> String {
        let reference = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "name": format!("{name}-template") });
        let metadata = json!({ "annotations": { "certshift.dev/on-change": mode } });
        let path = self.apply(
            ROLLOUT,
            name,
            json!({ "metadata": metadata, "spec": { "workloadRef": reference } }),
        );
        self.fingerprint(&path);
        path
    }
}

#[test]
fn a_rollout_with_a_workload_ref_finds_its_pods_and_restarts_only_once() {
    let space = Space::new("argo-ref");
    let _operator = space.operator(EAGER);
    space.password("one");
    let uses = json!({ "volume": { "secret": { "secretName": "db" } } });
    let cases = [
        ("reloads", "", "reload"),
        ("alone", "", "restart"),
        ("follows", "restart", "restart"),
        ("differs", "reload", "restart"),
    ];
    let paths = cases.map(|(name, owners_mode, mode)| {
        let owner =
            space.workload(DEPLOYMENT, &format!("{name}-template"), owners_mode, uses.clone());
        if !owners_mode.is_empty() {
            space.fingerprint(&owner);
        }
        space.apply("v1 Pod", name, template(&format!("{name}-template"), uses.clone()));
        space.referring_rollout(name, mode)
    });
    assert!(space.wait_for_event("alone", "InvalidConfig").contains("evicts its Pod before"));
    let before = space.fingerprint(&paths[2]);

    space.password("two");
    assert!(space.wait_for_event("reloads", "Refreshed").contains("of 1 Pod"));
    for name in ["alone", "differs", "follows-template"] {
        space.wait_for_restarts(name, 1);
    }
    space.fingerprint_other_than(&paths[2], &before);
    assert!(space.api.get(&paths[2])["spec"]["restartAt"].is_null());
}

#[test]
fn a_rollout_that_awaits_promotion_frees_its_slot_and_one_that_does_not_parse_is_named() {
    let space = Space::new("argo-pause");
    let operator = space.operator("--debounce 0s --max-rollouts 1");
    space.password("one");
    let uses = json!({ "env": [env("A", "secret", "db", "password")] });
    let canary = space.workload(ROLLOUT, "canary", "restart", uses);
    space.fingerprint(&canary);
    space.password("two");
    let restarted = space.api.wait_for(&canary, "is restarted", |it| restarted_at(it).is_string());
    let status = json!({ "phase": "Paused", "observedGeneration": restarted["metadata"]["generation"].to_string() });
    space.api.patch(&format!("{canary}/status"), &json!({ "status": status }));
    space.wait_for_event("canary", "AwaitsPromotion");
    wait::until("the slot is free", || {
        net::metric(&operator.admin, "certshift_rollouts", "running") == Some(0)
    });
    assert!(space.verdict("secret/db").ends_with("awaits promotion"));

    space.apply(
        ROLLOUT,
        "broken",
        json!({ "spec": { "template": { "spec": { "containers": "none" } } } }),
    );
    let report = space.run("status secret/db -o json").json();
    assert_eq!(report["problems"][0]["source"], "rollout/argo-pause/broken");
}
