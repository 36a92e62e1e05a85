//! A Pod of a dual-stack cluster is checked at the address that its Service leads to.

use serde_json::json;

use crate::backend::{Backend, PORT};
use crate::space::Space;

#[test]
fn a_webhook_that_listens_only_in_the_family_of_its_service_is_healthy() {
    /// Nothing answers at this address.
    const IPV6: &str = "fd00::1";
    let space = Space::new("dual-stack");
    space.api.apply(&space.configuration("Validating", &[space.webhook("hook")]));
    space.service("hook");
    let backend = Backend::start(&space, "hook-1", json!({}));
    let ipv4 = space.api.get(&backend.pod)["status"]["podIP"].take();
    let status = json!({ "podIP": IPV6, "podIPs": [{ "ip": IPV6 }, { "ip": ipv4 }] });
    space.api.patch(&format!("{}/status", backend.pod), &json!({ "status": status }));
    let slice = json!({
        "metadata": { "labels": { "kubernetes.io/service-name": "hook" } },
        "addressType": "IPv6",
        "ports": [{ "name": "https", "port": PORT }],
        "endpoints": [{ "addresses": [IPV6], "targetRef": { "kind": "Pod", "name": "hook-1" } }],
    });
    space.apply("discovery.k8s.io/v1 EndpointSlice", "first-in-the-list", slice);

    let _operator = space.operator("");
    let status =
        space.wait_for_condition(&space.certificate("hook", json!({})), "Verified", "Current");
    assert_eq!(status["consumers"][0]["basis"], "seen");
    testkit::wait::until("a create passes the webhook", || space.admit().is_ok());
    let report = space.run("doctor -n dual-stack --direct -o json").expect(0);
    assert_eq!(report.json()["problems"], json!([]));
}
