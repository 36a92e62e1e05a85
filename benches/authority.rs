//! What one rotation of a shared CA costs with many certificates, beside what it costs with a tenth.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::json;
use testkit::kube::{ApiServer, Client};
use testkit::{Dir, Process, certshift, output, wait};

use crate::operator::create;

const CERTIFICATES_PER_NAMESPACE: usize = 5;
const SOAK: Duration = Duration::from_secs(10);
const AUTHORITY: &str = "/apis/certshift.dev/v1alpha1/clusterauthorities/internal";

pub(crate) fn run() {
    let [few, many] = [20, 200].map(|namespaces| {
        let count = namespaces * CERTIFICATES_PER_NAMESPACE;
        println!("{count} ServiceCertificates and {count} Pods in {namespaces} namespaces");
        measure(&ApiServer::start(), namespaces)
    });
    println!("ten times the size costs {:.2} times the requests", many as f64 / few as f64);
}

/// Returns the number of requests for one rotation.
fn measure(server: &ApiServer, namespaces: usize) -> usize {
    let (api, dir) = (&server.client, Dir::new());
    dir.write("admin.conf", server.kubeconfig("default", None));
    dir.write("operator.conf", server.audited_kubeconfig("default"));
    let definitions = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/crds");
    server
        .shell(&format!(
            "kubectl apply -f {definitions} && kubectl wait --for condition=Established crd --all"
        ))
        .expect(0);
    (0..namespaces).for_each(|number| fill_namespace(api, &format!("app{number}")));
    let spec = json!({ "namespaceSelector": { "matchLabels": { "mtls": "internal" } }, "soak": format!("{}s", SOAK.as_secs()) });
    api.apply(&json!({ "apiVersion": "certshift.dev/v1alpha1", "kind": "ClusterAuthority", "metadata": { "name": "internal" }, "spec": spec }));

    let start = Instant::now();
    let operator = Process::start(&mut certshift(&dir, "operator --kubeconfig operator.conf"));
    let is_verified = || {
        std::thread::sleep(Duration::from_secs(1));
        (api.get(AUTHORITY)["status"]["counts"]["currentPods"]
            == namespaces * CERTIFICATES_PER_NAMESPACE)
            .then_some(())
    };
    wait::within(wait::LIMIT * 10, is_verified).unwrap();
    println!("  all are issued and verified after {:.0?}", start.elapsed());
    std::thread::sleep(Duration::from_secs(10));

    let (before, start) = (server.audited_requests().len(), Instant::now());
    output(&mut certshift(&dir, "rotate clusterauthority/internal --wait --kubeconfig admin.conf"))
        .expect(0);
    println!("  one rotation takes {:.0?} beyond its two soaks", start.elapsed() - SOAK * 2);
    std::thread::sleep(Duration::from_secs(3));
    let requests = server.audited_requests().split_off(before);
    let mut counts = BTreeMap::<_, usize>::new();
    requests.iter().for_each(|request| *counts.entry(request).or_default() += 1);
    counts.retain(|_, count| *count * 100 > requests.len());
    println!("  {} requests, of which these are over 1%: {counts:?}", requests.len());
    println!("  the resource has {} KiB", api.get(AUTHORITY).to_string().len() / 1024);
    println!("  peak resident memory: {:.1} MiB", operator.memory("VmHWM") as f64 / 1024.0);
    requests.len()
}

/// Each certificate has a Service, and a Pod that mounts its Secret and the ConfigMap and reloads.
fn fill_namespace(api: &Client, namespace: &str) {
    let metadata = json!({ "name": namespace, "labels": { "mtls": "internal" } });
    api.apply(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }));
    let (count, core) = (CERTIFICATES_PER_NAMESPACE, format!("/api/v1/namespaces/{namespace}"));
    create(
        api,
        &format!("{core}/services"),
        count,
        |name| json!({ "metadata": { "name": name }, "spec": { "selector": { "app": name }, "ports": [{ "port": 443 }] } }),
    );
    create(
        api,
        &format!("/apis/certshift.dev/v1alpha1/namespaces/{namespace}/servicecertificates"),
        count,
        |name| {
            let spec = json!({ "secretName": name, "authorityRef": { "name": "internal" }, "services": [{ "name": name }], "usages": ["server", "client"] });
            json!({ "apiVersion": "certshift.dev/v1alpha1", "kind": "ServiceCertificate", "metadata": { "name": name }, "spec": spec })
        },
    );
    create(api, &format!("{core}/pods"), count, |name| {
        let mounts =
            json!([{ "name": "tls", "mountPath": "/tls" }, { "name": "ca", "mountPath": "/ca" }]);
        let volumes = json!([{ "name": "tls", "secret": { "secretName": name } }, { "name": "ca", "configMap": { "name": "internal-ca" } }]);
        let metadata = json!({ "name": name, "labels": { "app": name }, "annotations": { "certshift.dev/on-change": "reload" } });
        json!({ "metadata": metadata, "spec": { "containers": [{ "name": "app", "image": "none", "volumeMounts": mounts }], "volumes": volumes } })
    });
    let container = json!({ "name": "app", "image": "none", "imageID": "", "ready": true, "restartCount": 0, "state": { "running": {} } });
    let status = json!({ "status": { "phase": "Running", "containerStatuses": [container] } });
    (0..count).for_each(|number| _ = api.patch(&format!("{core}/pods/n{number}/status"), &status));
}
