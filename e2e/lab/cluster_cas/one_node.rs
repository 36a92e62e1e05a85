//! One control-plane node and a worker, where nothing that serves the API may restart.

use super::agents::Agents;
use super::load::Load;
use super::old_credentials::{self, Credential};
use crate::lab::{Lab, Size};

#[test]
fn the_cluster_ca_and_the_front_proxy_ca_are_replaced_with_no_restart_of_the_api() {
    let lab = Lab::up_with("cas-one", Size { nodes: 1, workers: 1 }, &[]);
    let agents = Agents::in_pods(&lab);
    let servers = || lab.on("cp1", "pgrep -x kube-apiserver; pgrep -x etcd").expect(0).stdout;
    let before = servers();
    old_credentials::save(&lab);
    assert_refusals_write_nothing(&lab, &agents);

    let mut load = Load::start(&lab);
    let mut published = String::new();
    agents.order_with("rotate", |phase| {
        if phase == "Preparing" {
            published += &agents.published();
        }
    });
    assert_eq!(agents.status()["phase"], "Waiting");
    old_credentials::assert_accepted(&lab);
    assert_the_phase_is_shown(&lab, &agents);
    assert_a_deleted_state_comes_back(&lab, &agents);

    load.stop_old_kubeconfig();
    lab.renew_credentials();
    agents.order("finish");
    old_credentials::assert_refused(&lab, &[Credential::Admin, Credential::FrontProxy]);
    load.assert_none_failed();
    assert_eq!(servers(), before);
    agents.assert_no_key_is_in(&(published + &agents.published() + &agents.logs()));
    agents.assert_every_node_checks_clean();
    lab.assert_it_runs_pods("after-the-rotation");
    lab.assert_it_serves_exec("load");
}

fn assert_refusals_write_nothing(lab: &Lab, agents: &Agents<'_>) {
    for (order, code) in [
        ("finish", "wrong-phase"),
        ("abort", "wrong-phase"),
        ("rotate --ca etcd", "invalid-config"),
    ] {
        let refusal = agents.cluster(&format!("{order} --yes -o json"));
        assert!(refusal.status != 0 && refusal.codes() == [code], "{order}: {refusal:?}");
    }
    let plan = agents.cluster("rotate --dry-run").expect(0).stdout;
    assert!(plan.contains("Left out"), "{plan}");
    lab.beside("kubectl -n kube-system get configmap certshift-rotation").expect(1);
}

fn assert_the_phase_is_shown(lab: &Lab, agents: &Agents<'_>) {
    let metrics = agents.metrics();
    assert!(metrics.contains("\ncertshift_cluster_phase{phase=\"Waiting\"} 1\n"), "{metrics}");
    assert!(metrics.contains("\ncertshift_cluster_progress_timestamp_seconds "), "{metrics}");
    let events = "kubectl -n kube-system get events --field-selector involvedObject.name=certshift-rotation -o jsonpath={..reason}";
    assert_eq!(lab.beside(events).expect(0).stdout, "Preparing Trusting Switching Waiting");
    agents.assert_every_node_checks_clean();
}

fn assert_a_deleted_state_comes_back(lab: &Lab, agents: &Agents<'_>) {
    let trusted = lab.read("w1", "kubernetes/pki/ca.crt");
    for damage in [r#"patch -p '{"data": {"state": "{"}}'"#, "delete"] {
        lab.beside(&format!("kubectl -n kube-system {damage} configmap certshift-rotation"))
            .expect(0);
        lab.wait_until("the state is back", || agents.status()["phase"] == "Waiting");
    }
    assert_eq!(trusted.matches("BEGIN").count(), 2);
    assert_eq!(lab.read("w1", "kubernetes/pki/ca.crt"), trusted);
}
