use std::time::Instant;

use crate::lab::{Lab, strings};

const HOLDERS: [&str; 2] = ["kube-scheduler", "kube-controller-manager"];

/// Renews every node under a loop of writes, and checks that only what must be was restarted.
pub(crate) fn renew_all_under_load(lab: &Lab) {
    let untouched = || {
        lab.nodes
            .iter()
            .map(|node| lab.on(node, "pgrep -x 'etcd|kube-apiserver|kubelet'").stdout)
            .collect::<Vec<_>>()
    };
    let (before, writes) = (untouched(), lab.start_writes());
    for node in &lab.nodes {
        let start = Instant::now();
        let renewal = lab.certshift(node, "renew --all").expect(0);
        println!("{node}: renew --all took {:.1?}", start.elapsed());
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

#[test]
fn one_node_is_renewed_with_the_api_up_and_kubeadms_own_renewal_is_finished() {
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

    renew_all_under_load(&lab);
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
