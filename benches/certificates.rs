//! What the operator costs with many `ServiceCertificate`s and Pods, beside what it costs with few.

use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::server::Acceptor;
use serde_json::{Value, json};
use testkit::kube::{ApiServer, Client, pod_address, unbase64};
use testkit::{Dir, Process, certshift, net, output, wait};

use crate::operator::create;

const PODS_PER_CERTIFICATE: usize = 5;
const CERTIFICATES_PER_NAMESPACE: usize = 10;
const WORKLOADS: usize = 1000;
const PORT: u16 = 9443;
const REST: Duration = Duration::from_secs(90);
const HOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

pub(crate) fn run() {
    let [few, many] = [10, 1000].map(|count| {
        println!("{count} ServiceCertificates, {} Pods", count * PODS_PER_CERTIFICATE);
        measure(&ApiServer::start(), count)
    });
    println!("a rotation costs {:.2} times the requests", many as f64 / few as f64);
}

/// Returns the median number of requests for one CA rotation.
fn measure(server: &ApiServer, count: usize) -> usize {
    let api = &server.client;
    let dir = Dir::new();
    dir.write("admin.conf", server.kubeconfig("default", None));
    dir.write("operator.conf", server.audited_kubeconfig("default"));
    let definitions = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/crds");
    server
        .shell(&format!(
            "kubectl apply -f {definitions} && kubectl wait --for condition=Established crd --all"
        ))
        .expect(0);
    let namespaces: Vec<_> =
        (0..count / CERTIFICATES_PER_NAMESPACE).map(|it| format!("app{it}")).collect();
    namespaces.iter().for_each(|namespace| create_certificates(api, namespace));

    let admin = net::free_address();
    let operator = Process::start(&mut certshift(
        &dir,
        &format!("operator --kubeconfig operator.conf --admin {admin}"),
    ));
    let wait_for_all = |condition: &str| {
        let start = Instant::now();
        let line = format!("condition=\"{condition}\"}} 1");
        let holds = || {
            std::thread::sleep(Duration::from_secs(1));
            (net::http("GET", &admin, "/metrics").ok()?.1.matches(&line).count() == count)
                .then_some(())
        };
        wait::within(wait::LIMIT * 10, holds).unwrap();
        println!("  all are {condition} after {:.0?}", start.elapsed());
    };
    wait_for_all("Ready");
    let address = serve_pods(api.clone());
    namespaces.iter().for_each(|namespace| create_pods(api, namespace, &address));
    wait_for_all("Verified");

    std::thread::sleep(Duration::from_secs(15));
    let before = server.audited_requests().len();
    std::thread::sleep(REST);
    let mut counts = BTreeMap::<_, usize>::new();
    for request in server.audited_requests().split_off(before) {
        *counts
            .entry(if request.starts_with("watch ") { "watch".to_owned() } else { request })
            .or_default() += 1;
    }
    println!("  requests at rest, in {REST:?}: {counts:?}");

    let rotate = |name: usize| {
        let before = server.audited_requests().len();
        let arguments =
            format!("rotate n{name} -n app0 --authority --wait --kubeconfig admin.conf");
        output(&mut certshift(&dir, &arguments)).expect(0);
        std::thread::sleep(Duration::from_secs(3));
        server.audited_requests().len() - before
    };
    let mut costs: Vec<_> = (0..5).map(rotate).collect();
    costs.sort();
    println!("  one CA rotation, the Lease and the watches included: {costs:?} requests");
    println!("  peak resident memory: {:.1} MiB", operator.memory("VmHWM") as f64 / 1024.0);
    if count >= WORKLOADS {
        measure_fairness(api, &operator, &admin);
        println!(
            "  peak resident memory with those too: {:.1} MiB",
            operator.memory("VmHWM") as f64 / 1024.0
        );
    }
    costs[costs.len() / 2]
}

/// Each has a Service, and a webhook that matches no request.
fn create_certificates(api: &Client, namespace: &str) {
    create_namespace(api, namespace, json!({}));
    let count = CERTIFICATES_PER_NAMESPACE;
    create(api, &format!("/api/v1/namespaces/{namespace}/services"), count, |name| {
        let spec =
            json!({ "selector": { "app": name }, "ports": [{ "port": 443, "targetPort": PORT }] });
        json!({ "metadata": { "name": name }, "spec": spec })
    });
    create(api, HOOKS, count, |name| {
        let calls = json!({ "service": { "namespace": namespace, "name": name } });
        let webhook = json!({ "name": "a.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": calls });
        json!({ "metadata": { "name": format!("{namespace}-{name}") }, "webhooks": [webhook] })
    });
    create(
        api,
        &format!("/apis/certshift.dev/v1alpha1/namespaces/{namespace}/servicecertificates"),
        count,
        |name| {
            let spec = json!({ "secretName": name, "services": [{ "name": name }], "authority": { "soak": "3s" } });
            json!({ "apiVersion": "certshift.dev/v1alpha1", "kind": "ServiceCertificate", "metadata": { "name": name }, "spec": spec })
        },
    );
}

fn create_pods(api: &Client, namespace: &str, address: &str) {
    let path = format!("/api/v1/namespaces/{namespace}/pods");
    let count = CERTIFICATES_PER_NAMESPACE * PODS_PER_CERTIFICATE;
    create(api, &path, count, |name| {
        let app = format!(
            "n{}",
            name.trim_start_matches('n').parse::<usize>().unwrap() / PODS_PER_CERTIFICATE
        );
        let labels = json!({ "app": app, "app.kubernetes.io/instance": namespace, "pod-template-hash": "5d8f7c9b64" });
        json!({ "metadata": { "name": name, "labels": labels }, "spec": pod_spec(&app) })
    });
    let container = json!({ "name": "app", "image": "none", "imageID": "", "ready": true, "restartCount": 0, "state": { "running": {} } });
    let status = json!({ "phase": "Running", "podIP": address, "podIPs": [{ "ip": address }], "containerStatuses": [container] });
    for number in 0..count {
        api.patch(&format!("{path}/n{number}/status"), &json!({ "status": status }));
    }
}

/// Serves every Pod's port, with the Secret that the server name leads to. Returns its address.
fn serve_pods(api: Client) -> String {
    let address = pod_address();
    let listener = TcpListener::bind((address.as_str(), PORT)).unwrap();
    let mut loaded = BTreeMap::new();
    let mut serve = move |mut stream: TcpStream| {
        let mut acceptor = Acceptor::default();
        let accepted = loop {
            acceptor.read_tls(&mut stream).ok().filter(|length| *length > 0)?;
            if let Some(accepted) = acceptor.accept().ok()? {
                break accepted;
            }
        };
        let name = accepted.client_hello().server_name()?.to_owned();
        let (secret, namespace) = name.strip_suffix(".svc")?.split_once('.')?;
        // Only the first namespace has rotations, so only its Pods need to reload.
        if namespace == "app0" || !loaded.contains_key(&name) {
            let data =
                api.get(&format!("/api/v1/namespaces/{namespace}/secrets/{secret}"))["data"].take();
            let config =
                net::server_config_of(&unbase64(&data["tls.crt"]), &unbase64(&data["tls.key"]));
            loaded.insert(name.clone(), Arc::new(config));
        }
        accepted.into_connection(loaded[&name].clone()).ok()?.complete_io(&mut stream).ok()
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = serve(stream)));
    address
}

/// Changes a Secret of one workload just after one that many workloads in another namespace share.
fn measure_fairness(api: &Client, operator: &Process, admin: &str) {
    for (namespace, count) in [("big", WORKLOADS), ("small", 1)] {
        create_namespace(api, namespace, json!({ "certshift.dev/on-change": "reload" }));
        create(
            api,
            &format!("/api/v1/namespaces/{namespace}/secrets"),
            1,
            |name| json!({ "metadata": { "name": name } }),
        );
        create(api, &format!("/apis/apps/v1/namespaces/{namespace}/deployments"), count, |name| {
            let template =
                json!({ "metadata": { "labels": { "app": name } }, "spec": pod_spec("n0") });
            json!({ "metadata": { "name": name }, "spec": { "selector": { "matchLabels": { "app": name } }, "template": template } })
        });
    }
    let is_followed =
        || net::metric(admin, "certshift_change_consumers", "") == Some(WORKLOADS as i64 + 1);
    wait::within(wait::LIMIT * 5, || is_followed().then_some(())).unwrap();
    std::thread::sleep(Duration::from_secs(10));

    let change = |namespace: &str| {
        api.patch(
            &format!("/api/v1/namespaces/{namespace}/secrets/n0"),
            &json!({ "stringData": { "password": "new" } }),
        )
    };
    change("big");
    operator.wait_for("deployment/big/");
    let start = Instant::now();
    change("small");
    operator.wait_for("deployment/small/n0: update");
    let (taken, done) = (start.elapsed(), operator.count("deployment/big/"));
    println!(
        "  a change in another namespace is acted on after {taken:.2?}, when {done} of {WORKLOADS} workloads are done"
    );
    wait::within(wait::LIMIT * 5, || {
        (operator.count("deployment/big/") >= WORKLOADS).then_some(())
    })
    .unwrap();
}

fn create_namespace(api: &Client, name: &str, annotations: Value) {
    api.apply(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name, "annotations": annotations } }));
}

fn pod_spec(secret: &str) -> Value {
    let container = json!({ "name": "app", "image": "none", "volumeMounts": [{ "name": "tls", "mountPath": "/tls" }] });
    json!({ "containers": [container], "volumes": [{ "name": "tls", "secret": { "secretName": secret } }] })
}
