//! Requests follow the change, and namespaces share the rollout slots.

use serde_json::json;
use testkit::kube::ApiServer;
use testkit::{net, wait};

use super::{DEPLOYMENT, env};
use crate::space::{Space, install_definitions};

/// How many times the API server has been asked for one object of `resource`.
fn reads(space: &Space<'_>, resource: &str) -> u64 {
    let metrics = space.api.try_call("GET", "/metrics", None).unwrap().1;
    let labels = [format!("resource=\"{resource}\""), "verb=\"GET\"".to_owned()];
    let lines = metrics.lines().filter(|line| line.starts_with("apiserver_request_total"));
    let own = lines.filter(|line| labels.iter().all(|label| line.contains(label)));
    own.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
fn writes_that_change_no_content_wake_no_consumer_and_a_rollout_is_not_polled() {
    let server = ApiServer::start();
    install_definitions(&server);
    let space = Space::on(&server, "cost");
    let _operator = space.operator("--debounce 0s");
    let secret = space.password("one");
    let keys = json!([{ "parameter": "password", "name": "db", "key": "password" }]);
    let authentication = space.authentication("redis", json!({ "secretTargetRef": keys }));
    let trigger = json!({ "authenticationRef": { "name": "redis" } });
    space.fingerprint(&space.scaled("ScaledObject", "queue", trigger, json!({})));
    space.set("Secret", "own", json!({ "a": "1" }));
    let uses =
        json!({ "env": [env("A", "secret", "db", "password"), env("B", "secret", "own", "a")] });
    let set = space.workload("apps/v1 StatefulSet", "set", "restart", uses);
    space.fingerprint(&set);
    space.set("Secret", "own", json!({ "a": "2" }));
    space.wait_for_restarts("set", 1);
    space.settle();

    let counts = || ["scaledobjects", "statefulsets"].map(|resource| reads(&space, resource));
    let before = counts();
    space.api.patch(
        &format!("{authentication}/status"),
        &json!({ "status": { "scaledobjects": "queue" } }),
    );
    space.annotate(&secret, "example.com/synced-at", json!("now"));
    space.next_second();
    space.settle();
    assert_eq!(counts(), before);
    space.finish_rollout(&set);
    space.wait_for_event("set", "RolledOut");
}

#[test]
fn no_namespace_takes_a_slot_past_the_queue_or_keeps_all_of_them() {
    let server = ApiServer::start();
    let [greedy, modest] = ["greedy", "modest"].map(|name| Space::on(&server, name));
    let operator =
        greedy.unconfined_operator("--debounce 0s --max-rollouts 2 --rollout-timeout 50s");
    let rollouts =
        || ["running", "waiting"].map(|it| net::metric(&operator.admin, "certshift_rollouts", it));
    for space in [&greedy, &modest] {
        space.password("one");
    }
    modest.web("web");
    for name in ["a", "b", "c"] {
        greedy.web(name);
    }
    let stamped = greedy.workload(
        DEPLOYMENT,
        "stamped",
        "",
        json!({ "env": [env("A", "secret", "db", "password")] }),
    );
    let now = greedy.api.get(&stamped)["metadata"]["creationTimestamp"].take();
    let annotations =
        json!({ "certshift.dev/restarted-at": now, "certshift.dev/on-change": "reload" });
    greedy.api.patch(
        &stamped,
        &json!({ "spec": { "template": { "metadata": { "annotations": annotations } } } }),
    );
    greedy.fingerprint(&stamped);
    assert_eq!(rollouts(), [Some(0), Some(0)]);

    // No Pod ever becomes ready here.
    greedy.password("two");
    wait::until("it has both slots", || rollouts() == [Some(2), Some(1)]);
    modest.password("two");
    modest.wait_for_restarts("web", 1);
    assert_eq!(operator.process.count("has not finished its restart"), 0);
}
