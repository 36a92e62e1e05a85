//! What the certificates' controller asks of the API server, and what it does not wait for.

use std::net::TcpListener;

use serde_json::json;
use testkit::kube::{ApiServer, base64, pod_address};

use crate::backend::PORT;
use crate::space::{Space, install_definitions};

#[test]
fn a_change_that_concerns_no_certificate_costs_no_request() {
    // Requests are counted by the API server, so other tests must not share it.
    let server = ApiServer::start();
    install_definitions(&server);
    // These are enough namespaces for them to share one watch of Pods.
    let spaces: Vec<_> =
        (0..20).map(|number| Space::on(&server, &format!("cost-{number}"))).collect();
    let certificates: Vec<_> =
        spaces.iter().map(|space| space.certificate("hook", json!({}))).collect();
    let space = &spaces[0];
    space.dir.write("kubeconfig", server.audited_kubeconfig(&space.name));
    let _operator = space.unconfined_operator("");
    for (space, certificate) in spaces.iter().zip(&certificates) {
        space.wait_for_condition(certificate, "Ready", "Written");
    }
    let wait_until_seen = |number: usize, name: &str| {
        spaces[number].pod(name, "other", &pod_address(), json!({}));
        space.api.wait_for(&certificates[number], "has a new Pod", |it| {
            it["status"]["consumers"].to_string().contains(name)
        });
    };
    // Each task reads its resource once more after its first status, and before it sees this Pod.
    (0..spaces.len()).for_each(|number| wait_until_seen(number, "first"));

    let before = server.audited_requests().len();
    let spec = json!({ "spec": { "containers": [{ "name": "app", "image": "none" }] } });
    let unrelated = space.apply("v1 Pod", "unrelated", spec);
    let mut webhook = space.webhook("unrelated");
    webhook["failurePolicy"] = json!("Ignore");
    for round in (0..20).map(|round| round.to_string()) {
        space.api.patch(&unrelated, &json!({ "metadata": { "labels": { "round": round } } }));
        webhook["clientConfig"]["caBundle"] = json!(base64(round));
        space.api.apply(&space.configuration("Validating", &[webhook.clone()]));
    }
    wait_until_seen(19, "second");
    let requests = server.audited_requests();
    let reads =
        requests[before..].iter().filter(|it| it.starts_with("get ") && *it != "get leases");
    assert_eq!(reads.collect::<Vec<_>>(), [""; 0]);
    assert_eq!(requests.iter().filter(|it| *it == "list pods").count(), 1);
}

#[test]
fn a_bundle_is_injected_while_probes_hang() {
    let space = Space::new("hanging");
    space.service("hook");
    let address = pod_address();
    // It never accepts, so each probe runs into its time limit. A whole round takes over 20 s.
    let _listener = TcpListener::bind((address.as_str(), PORT)).unwrap();
    for number in 0..350 {
        space.pod(&format!("hook-{number}"), "hook", &address, json!({}));
    }
    let _operator = space.operator("");
    let certificate =
        space.certificate("hook", json!({ "services": [{ "name": "hook", "ports": [443] }] }));
    space.wait_for_condition(&certificate, "Ready", "Written");

    let mut webhook = space.webhook("hook");
    webhook["failurePolicy"] = json!("Ignore");
    space.api.apply(&space.configuration("Validating", &[webhook]));
    let injected = space.api.wait_for(&certificate, "has its caBundle", |it| {
        it["status"]["bundles"][0]["injected"] == true
    });
    assert_eq!(injected["status"]["consumers"][0]["detail"], "has not been probed yet");
}
