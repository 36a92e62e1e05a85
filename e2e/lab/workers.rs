//! The lab itself, with a worker, systemd and cluster DNS.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use testkit::wait;

use crate::lab::{Lab, Size};

const MANIFEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab/manifests/cross-node.yaml");

#[test]
fn a_worker_with_systemd_and_dns_runs_pods_and_down_leaves_nothing_behind() {
    let options = [("KUBELAB_INIT", "systemd"), ("KUBELAB_DNS", "1")];
    let lab = Lab::up_with("workers", Size { nodes: 1, workers: 1 }, &options);

    assert_a_pod_on_the_worker_reaches_a_service_by_name(&lab);
    assert_the_worker_has_no_ca_key(&lab);
    assert_systemd_supervises_the_kubelet(&lab);
    assert_down_leaves_nothing_behind(lab);
}

fn assert_a_pod_on_the_worker_reaches_a_service_by_name(lab: &Lab) {
    lab.beside(&format!(
        "kubectl apply -f {MANIFEST}; kubectl wait pod web client --for condition=Ready --timeout 300s"
    ))
    .expect(0);
    let placement = lab.beside("kubectl get pod web client -o jsonpath={..nodeName}");
    assert_eq!(placement.expect(0).stdout, "cp1 w1");
    lab.wait_until("the client's log is served", || {
        lab.beside("kubectl logs client").stdout == "started\n"
    });

    let fetch =
        |host: &str| lab.beside(&format!("kubectl exec client -- timeout 30 wget -qO- {host}"));
    lab.wait_until("the Service is reachable", || fetch("web").status == 0);
    for host in ["web", "web.default", "web.default.svc", "web.default.svc.cluster.local"] {
        assert_eq!(fetch(host).expect(0).stdout, "served\n", "{host}");
    }
    assert!(fetch("absent").expect(1).stderr.contains("bad address"));
}

fn assert_the_worker_has_no_ca_key(lab: &Lab) {
    assert_eq!(lab.read("w1", "kubernetes/pki/ca.crt"), lab.read("cp1", "kubernetes/pki/ca.crt"));
    let files = lab.on("w1", "cd /etc/kubernetes; find . -type f | sort").expect(0).stdout;
    assert_eq!(files, "./kubelet.conf\n./pki/ca.crt\n");

    // Nodes share the host's file system, where the lab keeps every node's files.
    let read_key = format!(
        "test -r ${{KUBELAB_HOME:-/var/tmp/kubelab}}/labs/{}/nodes/cp1/etc/kubernetes/pki/ca.key",
        lab.name
    );
    lab.beside(&read_key).expect(0);
    lab.on("w1", &read_key).expect(1);
}

fn assert_systemd_supervises_the_kubelet(lab: &Lab) {
    for node in ["cp1", "w1"] {
        assert_eq!(lab.on(node, "cat /proc/1/comm").expect(0).stdout, "systemd\n");
    }
    let property = |name: &str| {
        let show = format!("systemctl show kubelet --value --property {name}");
        lab.on("w1", &show).expect(0).stdout.trim().to_owned()
    };
    let kubelet = || lab.on("w1", "pgrep -x kubelet").stdout.trim().to_owned();

    let first = kubelet();
    assert_eq!(property("MainPID"), first);
    lab.on("w1", &format!("kill -KILL {first}")).expect(0);
    lab.wait_until("systemd has restarted the kubelet", || {
        let current = kubelet();
        current != first && current == property("MainPID")
    });

    lab.stop_kubelet("w1");
    assert_eq!([property("ActiveState"), kubelet()], ["inactive", ""]);
    lab.start_kubelet("w1");
    assert_eq!([property("ActiveState"), property("MainPID")], ["active".to_owned(), kubelet()]);
    lab.wait_until("the kubelet serves exec again", || {
        lab.beside("kubectl exec client -- true").status == 0
    });
}

fn assert_down_leaves_nothing_behind(lab: Lab) {
    let prefix = format!("kubelab-{}-", lab.name);
    let cgroups =
        || ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(|root| entries(root, &prefix)).concat();
    let networks = || entries("/run/netns", &prefix);
    assert_eq!((cgroups().len(), networks().len()), (1, 3));

    // Processes are found by namespace, so that one outside the lab's cgroup is noticed too. Every
    // Pod's process is a descendant of its node's PID 1, and dies with it.
    let identify = "readlink /proc/self/ns/net";
    let namespaces = [lab.beside(identify), lab.on("cp1", identify), lab.on("w1", identify)]
        .map(|output| PathBuf::from(output.expect(0).stdout.trim()));
    let processes: Vec<_> = entries("/proc", "")
        .into_iter()
        .filter(|path| fs::read_link(path.join("ns/net")).is_ok_and(|it| namespaces.contains(&it)))
        .collect();
    let names: BTreeSet<_> =
        processes.iter().filter_map(|path| fs::read_to_string(path.join("comm")).ok()).collect();
    for name in ["haproxy\n", "systemd\n", "kubelet\n", "etcd\n"] {
        assert!(names.contains(name), "{names:?}");
    }

    drop(lab);
    assert_eq!([cgroups(), networks()].concat(), [] as [PathBuf; 0]);
    // A killed process stays in /proc until the host's init has reaped it.
    wait::until("the lab's processes are gone", || !processes.iter().any(|path| path.exists()));
}

/// Lists the entries whose names start with `prefix`. A missing directory has none.
fn entries(directory: &str, prefix: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(directory).into_iter().flatten().flatten();
    all.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect()
}
