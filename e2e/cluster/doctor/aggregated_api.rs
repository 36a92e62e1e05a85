//! APIServices whose discovery works, whatever their reads do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use testkit::kube::{ApiServer, base64};
use testkit::{net, wait};

use super::fixture::{WebhookFixture, hop_state};
use crate::backend::answer_tls;
use crate::space::Space;

/// Serves `group`, whose discovery lists `resource`. `read` answers every other path under it.
fn serve_api(
    fixture: &WebhookFixture<'_>,
    group: &'static str,
    resource: Value,
    read: impl Fn(&str) -> (u16, Value) + Clone + Send + 'static,
) -> String {
    let config = Arc::new(net::server_config(&fixture.leaf()));
    let root = format!("/apis/{group}/v1");
    let discovery = json!({ "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": format!("{group}/v1"), "resources": [resource] });
    let prefix = root.clone();
    fixture.serve_raw("hook-1", move |stream| {
        answer_tls(stream, config.clone(), |path, _| match path.strip_prefix(&prefix) {
            Some("") => (200, discovery.clone()),
            Some(rest) => read(rest),
            None => (404, json!("not here")),
        });
    });
    let mut api_service = fixture.space.api_service();
    api_service["metadata"]["name"] = json!(format!("v1.{group}"));
    api_service["spec"]["group"] = json!(group);
    api_service["spec"]["caBundle"] = json!(base64(fixture.ca.pem()));
    let path = fixture.space.api.apply(&api_service);
    wait::until("discovery works", || fixture.space.api.call("GET", &root, None).is_ok());
    path
}

fn resource(name: &str, verb: &str) -> Value {
    json!({ "name": name, "singularName": "", "namespaced": true, "kind": "Thing", "verbs": [verb] })
}

#[test]
fn an_api_whose_storage_is_down_does_not_pass() {
    let fixture = WebhookFixture::new("dr-storage");
    let is_up = Arc::new(AtomicBool::new(true));
    let flag = is_up.clone();
    let things = resource("things", "list");
    let api_service =
        serve_api(&fixture, "dr-storage.example.com", things, move |path| match path {
            "/namespaces/dr-storage/things" if flag.load(Ordering::Relaxed) => {
                (200, json!({ "items": [] }))
            }
            _ => (500, json!({ "kind": "Status", "message": "no database" })),
        });
    assert_eq!(hop_state(&fixture.doctor("").expect(0).json(), "real-call"), "passed");
    is_up.store(false, Ordering::Relaxed);
    assert_eq!(fixture.first_problem("bad-response")["api_server_error"], "no database");
    fixture.space.api.delete(&api_service);
}

/// Like KEDA's metrics server, the backend waits for its operator before it looks at a request.
#[test]
fn external_metrics_are_read_as_an_autoscaler_reads_them() {
    // A cluster has one external metrics API, and doctor looks at the autoscalers of all namespaces.
    let server = ApiServer::start();
    let fixture = WebhookFixture::within(Space::on(&server, "dr-metrics"));
    let is_operator_up = Arc::new(AtomicBool::new(true));
    let flag = is_operator_up.clone();
    let listed = resource("externalmetrics", "get");
    serve_api(&fixture, "external.metrics.k8s.io", listed, move |path| {
        wait::until("the operator is up", || flag.load(Ordering::Relaxed));
        match path {
            "/namespaces/dr-metrics/s0-redis-jobs" => (200, json!({ "items": [] })),
            _ => (500, json!({ "kind": "Status", "message": "no name is given" })),
        }
    });
    assert_eq!(hop_state(&fixture.doctor("").expect(0).json(), "real-call"), "not-checked");

    let selector = json!({ "matchLabels": { "scaledobject.keda.sh/name": "jobs" } });
    let external = json!({ "metric": { "name": "s0-redis-jobs", "selector": selector }, "target": { "type": "Value", "value": "1" } });
    let spec = json!({
        "scaleTargetRef": { "apiVersion": "apps/v1", "kind": "Deployment", "name": "jobs" },
        "maxReplicas": 2,
        "metrics": [{ "type": "External", "external": external }],
    });
    fixture.space.apply("autoscaling/v2 HorizontalPodAutoscaler", "jobs", json!({ "spec": spec }));
    assert_eq!(hop_state(&fixture.doctor("").expect(0).json(), "real-call"), "passed");

    is_operator_up.store(false, Ordering::Relaxed);
    let problem = fixture.first_problem("timeout");
    is_operator_up.store(true, Ordering::Relaxed);
    assert!(problem["fix"].as_str().unwrap().contains("keda-operator"), "{problem}");
}
