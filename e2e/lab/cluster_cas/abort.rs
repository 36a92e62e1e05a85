//! The way back from each phase.

use super::agents::Agents;
use super::load::{Load, now};
use super::old_credentials;
use crate::lab::{Lab, Size};

/// Each phase, and a file of the control-plane node that it changes.
const PHASES: [(&str, &str); 4] = [
    ("Preparing", "pki/ca.key"),
    ("Trusting", "pki/ca.crt"),
    ("Switching", "pki/apiserver.crt"),
    ("Waiting", "pki/apiserver.crt"),
];

#[test]
fn an_abort_from_each_phase_leaves_a_working_cluster_on_the_old_cas() {
    let lab = Lab::up_with("cas-abort", Size { nodes: 1, workers: 1 }, &[super::NO_BACK_OFF]);
    let agents = Agents::on_hosts(&lab);
    old_credentials::save(&lab);
    let mut load = Load::start(&lab);
    for (phase, file) in PHASES {
        abort_in(&lab, &agents, "rotate", phase, file);
    }
    // A lone API server is down while it restarts.
    let began = now();
    abort_in(&lab, &agents, "rotate --allow-api-restart", "Waiting", "pki/sa.key");
    load.excuse(began..now());
    load.assert_none_failed();
}

fn abort_in(lab: &Lab, agents: &Agents<'_>, order: &str, phase: &str, file: &str) {
    let signers = || {
        let of_control_plane = lab.on("cp1", "cd /etc/kubernetes/pki; cat {ca,front-proxy-ca,etcd/ca}.crt sa.pub; for key in ca front-proxy-ca etcd/ca sa; do openssl pkey -in $key.key -pubout; done");
        of_control_plane.expect(0).stdout + &lab.read("w1", "kubernetes/pki/ca.crt")
    };
    let read = || lab.read("cp1", &format!("kubernetes/{file}"));
    let (old_signers, old_file) = (signers(), read());
    agents.cluster(&format!("{order} --yes")).expect(0);
    lab.wait_until(phase, || read() != old_file && agents.status()["phase"] == phase);
    agents.order("abort");

    let status = agents.status();
    assert!(status["phase"] == "Steady" && status["rotation"]["aborted"] == true, "{status}");
    assert_eq!(signers(), old_signers, "{phase}");
    for node in lab.all_nodes() {
        let verify = "cd /etc/kubernetes/pki; for leaf in $(ls apiserver.crt) /var/lib/kubelet/pki/kubelet-client-current.pem; do
            openssl verify -CAfile ca.crt $leaf; done";
        lab.on(&node, verify).expect(0);
    }
    old_credentials::assert_accepted(lab);
    agents.assert_every_node_checks_clean();
    lab.assert_it_runs_pods(&format!(
        "after-{}",
        status["rotation"]["id"].as_str().unwrap().to_lowercase()
    ));
}
