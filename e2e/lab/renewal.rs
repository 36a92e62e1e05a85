use std::time::Instant;

use crate::lab::{Lab, strings};

const HOLDERS: [&str; 2] = ["kube-scheduler", "kube-controller-manager"];

/// Renews every node under a loop of writes, and checks that only what must be was restarted.
pub(crate) fn renew_all_under_load(lab: &Lab, flags: &str) {
    let untouched = || {
        lab.nodes
            .iter()
            .map(|node| lab.on(node, "pgrep -x 'etcd|kube-apiserver|kubelet'").stdout)
            .collect::<Vec<_>>()
    };
    let (before, writes) = (untouched(), lab.start_writes());
    for node in &lab.nodes {
        let start = Instant::now();
        let renewal = lab.certshift(node, &format!("renew --all {flags}")).expect(0);
        println!("{node}: renew --all {flags} took {:.1?}", start.elapsed());
        let outcome = renewal.json();
        assert_eq!(
            (strings(&outcome["restarted"]), strings(&outcome["verified"]).len()),
            (HOLDERS.to_vec(), 5)
        );
        assert!(
            outcome["changed"].as_array().unwrap().len() >= 10
                && renewal.stderr.starts_with("note: open `kubectl exec`")
        );
    }
    writes.assert_none_failed();
    assert_eq!(untouched(), before);
}

/// Renews every node with new keys, and checks that each key is new and that the cluster works.
pub(crate) fn replace_keys_under_load(lab: &Lab) {
    let digests = "cd /etc/kubernetes
        for key in pki/{apiserver*,front-proxy-client,etcd/{server,peer,healthcheck-client}}.key; do sha256sum < $key; done
        for name in admin scheduler controller-manager; do grep client-key-data $name.conf | sha256sum; done";
    let keys = || -> Vec<String> {
        let of_nodes = lab.nodes.iter().map(|node| lab.on(node, digests).expect(0).stdout);
        of_nodes.collect::<String>().lines().map(str::to_owned).collect()
    };
    let old = keys();
    renew_all_under_load(lab, "--new-keys");
    assert!(old.len() == 10 * lab.nodes.len() && keys().iter().all(|key| !old.contains(key)));
}

#[cfg(feature = "full")]
#[test]
fn three_nodes_get_new_keys_and_one_takes_its_old_keys_back() {
    let lab = Lab::up("new-keys", 3, "8760h");
    let key = || lab.read("cp2", "kubernetes/pki/etcd/peer.key");
    let old = key();
    replace_keys_under_load(&lab);

    let writes = lab.start_writes();
    assert_eq!(strings(&lab.certshift("cp2", "rollback").expect(0).json()["restarted"]), HOLDERS);
    writes.assert_none_failed();
    assert_eq!(key(), old);
    lab.assert_it_runs_pods("after-new-keys");
    for node in &lab.nodes {
        lab.certshift(node, "check").expect(0);
    }
}

#[test]
fn one_node_gets_new_keys_with_the_api_up_and_kubeadms_own_renewal_is_finished() {
    let lab = Lab::up("renewal", 1, "8760h");
    let report = lab.certshift("cp1", "check").expect(0).json();
    let names: Vec<_> = report["certificates"]
        .as_array()
        .unwrap()
        .iter()
        .map(|listed| listed["name"].as_str().unwrap())
        .collect();
    assert!(
        names.len() == 17
            && ["kubelet-client", "kubelet-server", "apiserver-loopback-client"]
                .iter()
                .all(|name| names.contains(name))
    );
    assert_eq!(
        strings(&lab.certshift("cp1", "renew --all --dry-run").expect(0).json()["restarted"]),
        HOLDERS
    );

    replace_keys_under_load(&lab);
    lab.certshift("cp1", "check").expect(0);
    lab.assert_it_runs_pods("after-renewal");

    lab.on("cp1", "kubeadm certs renew scheduler.conf").expect(0);
    let check = lab.certshift("cp1", "check").expect(1);
    assert!(
        check.codes() == ["stale"] && check.json()["problems"][0]["source"] == "kube-scheduler"
    );
    let outcome = lab.certshift("cp1", "renew").expect(0).json();
    assert!(
        strings(&outcome["restarted"]) == ["kube-scheduler"]
            && outcome["changed"].as_array().unwrap().is_empty()
    );
    lab.certshift("cp1", "check").expect(0);
}
