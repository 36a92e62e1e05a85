//! A change that cannot reach the Pods is reported for as long as that is true.

use serde_json::json;
use testkit::wait;

use super::{DEPLOYMENT, EAGER, env, reports};
use crate::space::Space;

#[test]
fn a_missed_change_is_reported_after_a_fail_over_and_ends_with_the_old_pods() {
    let space = Space::new("missed");
    let mut operator = space.operator(EAGER);
    space.password("one");
    let web = space.workload(
        DEPLOYMENT,
        "web",
        "auto",
        json!({ "env": [env("A", "secret", "db", "password")] }),
    );
    space.annotate(&web, "certshift.dev/on-change-for", json!("secret/db=reload"));
    space.fingerprint(&web);
    let pod = space.pod_of(&web, "web-1");
    space.settle();
    space.password("two");
    assert!(space.wait_for_event("web", "NeverUpdates").contains("set secret/db=auto in"));

    operator.process.stop();
    let operator = space.operator(EAGER);
    wait::until("the new leader reports it", || reports(&operator, "missed/web"));
    assert!(space.verdict("secret/db").starts_with("reload stale: still has the old content"));

    space.next_second();
    space.api.delete(&pod);
    space.pod_of(&web, "web-2");
    space.finish_rollout(&web);
    wait::until("the problem is gone", || !reports(&operator, "missed/web"));
    assert_eq!(space.verdict("secret/db"), "reload current: started after the last write");
}

#[test]
fn a_replaced_immutable_source_is_never_current_until_it_has_a_new_name() {
    let space = Space::new("immutable");
    let mut operator = space.operator(EAGER);
    let create = |name, value| {
        space.apply("v1 ConfigMap", name, json!({ "immutable": true, "data": { "a": value } }))
    };
    let mount = |name| {
        space.workload(
            DEPLOYMENT,
            "web",
            "auto",
            json!({ "volume": { "configMap": { "name": name } } }),
        )
    };
    let (source, web) = (create("settings", "1"), mount("settings"));
    space.fingerprint(&web);
    assert!(space.verdict("configmap/settings").starts_with("auto current"));
    space.api.delete(&source);
    create("settings", "2");
    assert!(space.wait_for_event("web", "NeverUpdates").contains("under a new name"));
    assert!(space.events("web", "Refreshed").is_empty());

    operator.process.stop();
    space.next_second();
    space.pod_of(&web, "web-1");
    let operator = space.operator(EAGER);
    wait::until("the new leader reports it", || reports(&operator, "immutable/web"));
    assert!(space.verdict("configmap/settings").starts_with("auto stale"));
    create("settings-2", "2");
    mount("settings-2");
    wait::until("the problem is gone", || !reports(&operator, "immutable/web"));
}

#[test]
fn a_pod_from_before_the_first_record_or_the_removal_of_a_key_is_not_current() {
    let space = Space::new("not-current");
    space.set("Secret", "db", json!({ "password": "one", "user": "one" }));
    let uses = json!({ "envFrom": [{ "secretRef": { "name": "db" } }] });
    let web = space.workload(DEPLOYMENT, "web", "restart", uses);
    let pod = space.pod_of(&web, "web-1");
    space.next_second();
    space.password("two");
    let _operator = space.operator(EAGER);
    space.fingerprint(&web);
    space.finish_rollout(&web);
    assert!(space.verdict("secret/db").starts_with("restart unknown: has a Pod that is older"));

    space.next_second();
    space.api.delete(&pod);
    space.pod_of(&web, "web-2");
    assert_eq!(space.verdict("secret/db"), "restart current: started after the last write");
    space.api.patch(&space.path("v1 Secret", "db"), &json!({ "data": { "user": null } }));
    space.wait_for_restarts("web", 1);
    assert!(space.verdict("secret/db").starts_with("restart unknown"));
}

#[test]
fn a_refresh_is_recorded_although_the_workloads_status_keeps_changing() {
    let space = Space::new("busy-status");
    let _operator = space.operator(EAGER);
    space.password("one");
    let uses = json!({ "volume": { "secret": { "secretName": "db" } } });
    let web = space.workload(DEPLOYMENT, "web", "reload", uses);
    space.fingerprint(&web);
    let pod = space.pod_of(&web, "web-1");
    space.password("two");
    // The status changes between the two annotations of each refresh.
    let mut seen = std::collections::BTreeSet::new();
    wait::until("the refresh is recorded", || {
        let stamp =
            space.api.get(&pod)["metadata"]["annotations"]["certshift.dev/refreshed-at"].take();
        if stamp.as_str().is_some_and(|it| it.ends_with("(asked)") && seen.insert(it.to_owned())) {
            let status = json!({ "status": { "replicas": seen.len() } });
            space.api.patch(&format!("{web}/status"), &status);
        }
        !space.events("web", "Refreshed").is_empty()
    });
}
