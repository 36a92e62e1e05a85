//! The operator's memory among many Secrets, and the time from a Secret's write to its action.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testkit::kube::{ApiServer, Client, base64};
use testkit::{Dir, Process, certshift, net, wait};

const SECRETS: usize = 10_000;
const DEPLOYMENTS: usize = 1000;
const CHANGES: usize = 200;

pub(crate) fn run() {
    let server = ApiServer::start();
    let api = &server.client;
    create(api, "/api/v1/namespaces/default/secrets", SECRETS, |name| {
        let data = json!({ "password": base64([7; 4096]) });
        // As `kubectl apply` leaves it: the whole content once more, in the metadata.
        let annotations = json!({ "kubectl.kubernetes.io/last-applied-configuration": json!({ "data": data }).to_string() });
        json!({ "metadata": { "name": name, "annotations": annotations }, "data": data })
    });
    let deployments = "/apis/apps/v1/namespaces/default/deployments";
    create(api, deployments, DEPLOYMENTS, |name| {
        let container = json!({ "name": "app", "image": "none", "envFrom": [{ "secretRef": { "name": name } }] });
        let template = json!({ "metadata": { "labels": { "app": name } }, "spec": { "containers": [container] } });
        let metadata =
            json!({ "name": name, "annotations": { "certshift.dev/on-change": "restart" } });
        json!({ "metadata": metadata, "spec": { "selector": { "matchLabels": { "app": name } }, "template": template } })
    });

    let (dir, admin) = (Dir::new(), net::free_address());
    dir.write("kubeconfig", server.kubeconfig("default", None));
    let arguments = format!(
        "operator --kubeconfig kubeconfig --admin {admin} --debounce 0s --max-rollouts {CHANGES}"
    );
    let start = Instant::now();
    let operator = Process::start(&mut certshift(&dir, &arguments));
    let is_followed =
        || net::metric(&admin, "certshift_change_consumers", "") == Some(DEPLOYMENTS as i64);
    wait::within(wait::LIMIT * 5, || is_followed().then_some(())).unwrap();
    println!("every Deployment has its fingerprint after {:.1?}", start.elapsed());

    let change = |number: usize| {
        std::thread::sleep(Duration::from_millis(100));
        let (path, start) = (format!("{deployments}/n{number}"), Instant::now());
        api.patch(
            &format!("/api/v1/namespaces/default/secrets/n{number}"),
            &json!({ "data": { "password": base64([8; 4096]) } }),
        );
        let restarted = api.wait_for(&path, "is restarted", |it| {
            it["spec"]["template"]["metadata"]["annotations"].is_object()
        });
        let taken = start.elapsed();
        let status = json!({ "observedGeneration": restarted["metadata"]["generation"], "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1 });
        api.patch(&format!("{path}/status"), &json!({ "status": status }));
        taken
    };
    let (median, worst) = crate::median_and_worst((0..CHANGES).map(change).collect());
    println!("from a Secret's write to its Deployment's: median {median:.1?}, worst {worst:.1?}");
    println!("peak resident memory: {:.1} MiB", operator.memory("VmHWM") as f64 / 1024.0);
}

pub(crate) fn create(
    api: &Client,
    path: &str,
    count: usize,
    object: impl Fn(&str) -> Value + Sync,
) {
    std::thread::scope(|scope| {
        for first in 0..4 {
            let object = &object;
            scope.spawn(move || {
                for number in (first..count).step_by(4) {
                    api.call("POST", path, Some(("json", &object(&format!("n{number}"))))).unwrap();
                }
            });
        }
    });
}
