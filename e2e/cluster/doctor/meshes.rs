//! Istio's ambient mode and Linkerd. No mesh runs here, so the backends close their connections as
//! a mesh's proxy would.

use serde_json::json;

use super::fixture::{WebhookFixture, close};
use crate::backend::{PORT, listen};
use crate::space::define;

#[test]
fn a_strict_ambient_mesh_gets_an_exception_for_the_port() {
    let fixture = WebhookFixture::new("dr-ambient");
    let space = &fixture.space;
    define(space.server, "security.istio.io", "PeerAuthentication", &["v1beta1"]);
    let annotations = json!({ "ambient.istio.io/redirection": "enabled" });
    space.pod("hook-1", "hook", &listen(close), json!({ "annotations": annotations }));
    fixture.configure(|_| ()).expect_failure("connection-closed", "EOF");

    let for_namespace = json!({ "mtls": { "mode": "STRICT" } });
    let for_workload = json!({ "selector": { "matchLabels": { "app": "hook" } } });
    let kind = "security.istio.io/v1beta1 PeerAuthentication";
    let assert_fix_works = |command: &str| {
        let problem = fixture.first_problem("mesh-intercepts");
        let fix = problem["fix"].as_str().unwrap();
        assert!(fix.contains(command) && fix.contains("portLevelMtls"), "{fix}");
        space.server.shell(fix).expect(0);
        fixture.first_problem("connection-closed");
    };
    space.apply(kind, "default", json!({ "spec": for_namespace }));
    assert_fix_works("kubectl apply");
    space.api.delete(&space.path(kind, "hook-from-api-server"));
    space.apply(kind, "hook", json!({ "spec": for_workload }));
    assert_fix_works("patch peerauthentication hook");
}

#[test]
fn linkerds_default_policy_and_its_servers_are_read() {
    let fixture = WebhookFixture::new("dr-linkerd");
    let space = &fixture.space;
    let policy =
        json!({ "name": "LINKERD2_PROXY_INBOUND_DEFAULT_POLICY", "value": "all-authenticated" });
    let containers = json!([
        { "name": "app", "image": "none", "ports": [{ "name": "tls", "containerPort": PORT }] },
        { "name": "linkerd-proxy", "image": "none", "env": [policy] },
    ]);
    let pod = json!({ "metadata": { "labels": { "app": "hook" } }, "spec": { "containers": containers } });
    let (pod, address) = (space.apply("v1 Pod", "hook-1", pod), listen(close));
    space.mark_running(&pod, &address, "2020-01-01T00:00:00Z");
    space.endpoint("hook-1", "hook", &address, "https");
    let message =
        fixture.configure(|_| ()).expect_failure("mesh-intercepts", "EOF")["message"].to_string();
    assert!(message.contains("default policy is all-authenticated"), "{message}");

    define(space.server, "policy.linkerd.io", "Server", &["v1beta3"]);
    let server = json!({ "spec": { "podSelector": {}, "port": "tls" } });
    space.apply("policy.linkerd.io/v1beta3 Server", "hook", server);
    let message = fixture.first_problem("mesh-intercepts")["message"].to_string();
    assert!(message.contains("Server hook has the policy deny"), "{message}");

    define(space.server, "policy.linkerd.io", "ServerAuthorization", &["v1beta1"]);
    let spec = json!({ "server": { "name": "hook" }, "client": { "unauthenticated": true } });
    space.apply("policy.linkerd.io/v1beta1 ServerAuthorization", "all", json!({ "spec": spec }));
    fixture.first_problem("connection-closed");
}
