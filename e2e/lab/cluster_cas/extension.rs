//! Clusters whose CAs last only minutes.

use testkit::output;

use super::agents::Agents;
use super::load::{Load, now};
use crate::lab::{Lab, Size};

fn up(name: &str, validity: &str) -> Lab {
    let lab =
        Lab::up_with(name, Size { nodes: 1, workers: 1 }, &[("KUBELAB_CA_VALIDITY", validity)]);
    lab.on("cp1", "cp /etc/kubernetes/pki/etcd/ca.crt last-ca.crt").expect(0);
    lab
}

fn wait_for_the_old_expiry(lab: &Lab) {
    lab.wait_until("the old CAs have expired", || {
        lab.beside("openssl x509 -in last-ca.crt -noout -checkend 0").status != 0
    });
}

fn reboot(lab: &Lab) {
    for node in lab.all_nodes() {
        output(&mut lab.command(&["power", "on", &node])).expect(0);
    }
}

#[test]
fn a_cluster_that_is_extended_works_past_the_old_expiry() {
    let lab = up("cas-extend", "15m");
    let agents = Agents::in_pods(&lab);
    let keys = || {
        lab.on("cp1", "cd /etc/kubernetes/pki; cat {ca,front-proxy-ca,etcd/ca}.key")
            .expect(0)
            .stdout
    };
    let (old_keys, mut load) = (keys(), Load::start(&lab));

    agents.order("extend");
    let status = agents.cluster("status -o json").expect(1);
    assert_eq!(status.codes(), ["stale", "stale"], "{status:?}");
    assert!(
        status.stdout.contains("must restart before") && status.stdout.contains("pod/"),
        "{status:?}"
    );
    assert!(
        agents
            .metrics()
            .contains("certshift_cluster_restart_deadline_timestamp_seconds{component=\"etcd\"}")
    );
    // A lone API server is down while it restarts.
    let began = now();
    agents.order("extend --allow-api-restart");
    load.excuse(began..now());
    agents.cluster("status").expect(0);
    load.assert_none_failed();
    lab.renew_credentials();

    wait_for_the_old_expiry(&lab);
    lab.assert_it_runs_pods("after-the-old-expiry");
    agents.assert_every_node_checks_clean();
    reboot(&lab);
    lab.assert_it_runs_pods("after-a-reboot");
    lab.assert_it_serves_exec("load");
    assert_eq!(keys(), old_keys);
}

#[test]
fn a_cluster_whose_cas_have_expired_comes_back() {
    let lab = up("cas-expired", "3m");
    wait_for_the_old_expiry(&lab);
    reboot(&lab);
    assert_ne!(lab.beside("kubectl get nodes --request-timeout 5s").status, 0);

    let report = lab.certshift("w1", "check").expect(1).stdout;
    assert!(report.contains("An expired CA") && !report.contains("node renew"), "{report}");
    lab.on("w1", "cp /etc/kubernetes/pki/ca.crt expired-ca.crt").expect(0);

    lab.certshift("cp1", "extend").expect(0);
    lab.on("cp1", "kubeadm init phase bootstrap-token").expect(0);
    bootstrap_the_worker(&lab);
    lab.renew_credentials();
    lab.beside("kubectl cordon cp1").expect(0);
    lab.assert_it_runs_pods("on-the-worker");
    output(&mut lab.command(&["join", "w2"])).expect(0);
    for node in lab.all_nodes() {
        lab.certshift(&node, "check").expect(0);
    }
    assert_a_kubelet_that_holds_the_expired_ca_is_reported(&lab);
}

/// The files end up correct, and the CA in them is older than the kubelet's process.
fn assert_a_kubelet_that_holds_the_expired_ca_is_reported(lab: &Lab) {
    let embed = |file: &str| {
        let edit = format!(r#"s|\(certificate-authority-data:\).*|\1 $(base64 -w0 {file})|"#);
        lab.on("w1", &format!(r#"sed -i "{edit}" /etc/kubernetes/kubelet.conf"#)).expect(0);
    };
    lab.stop_kubelet("w1");
    embed("expired-ca.crt");
    lab.start_kubelet("w1");
    lab.beside("kubectl wait node w1 --for condition=Ready=Unknown --timeout 300s").expect(0);
    let report = lab.certshift("w1", "check").expect(1);
    assert_eq!(report.codes(), ["expired"], "{}", report.stdout);
    assert!(report.stdout.contains("then systemctl restart kubelet"), "{}", report.stdout);

    let assert_it_is_reported = || {
        let report = lab.certshift("w1", "check").expect(1);
        assert_eq!(report.codes(), ["stale"], "{}", report.stdout);
        assert!(report.stdout.contains("no longer renews its Lease"), "{}", report.stdout);
    };
    embed("/etc/kubernetes/pki/ca.crt");
    lab.wait_until("the kubelet is reported", || lab.certshift("w1", "check").status == 1);
    // This file is older than the kubelet's process too.
    let by_path = "s|certificate-authority-data:.*|certificate-authority: pki/ca.crt|";
    lab.on("w1", &format!("sed -i '{by_path}' /etc/kubernetes/kubelet.conf")).expect(0);
    assert_it_is_reported();
    lab.beside("kubectl -n kube-node-lease delete lease w1").expect(0);
    assert_it_is_reported();

    lab.stop_kubelet("w1");
    lab.start_kubelet("w1");
    lab.beside("kubectl wait node w1 --for condition=Ready --timeout 300s").expect(0);
    lab.certshift("w1", "check").expect(0);
}

/// These are the manual's steps. The nodes share the working directory.
fn bootstrap_the_worker(lab: &Lab) {
    lab.on("cp1", "cp /etc/kubernetes/pki/ca.crt .
        kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system get configmap kubeadm-config \
            -o jsonpath='{.data.ClusterConfiguration}' > cluster.yaml
        kubeadm kubeconfig user --config cluster.yaml --validity-period 1h \
            --org system:nodes --client-name system:node:w1 > bootstrap-kubelet.conf").expect(0);
    lab.on(
        "w1",
        "cp ca.crt /etc/kubernetes/pki/; mv bootstrap-kubelet.conf /etc/kubernetes/
        mv /etc/kubernetes/kubelet.conf /var/lib/kubelet/pki/kubelet-client-current.pem /run/",
    )
    .expect(0);
    lab.stop_kubelet("w1");
    lab.start_kubelet("w1");
}

#[test]
fn an_etcd_that_missed_its_restart_is_reported_and_repaired() {
    let lab = up("cas-missed", "8m");
    let agents = Agents::on_hosts(&lab);
    agents.order("extend");
    wait_for_the_old_expiry(&lab);
    assert!(lab.certshift("cp1", "check").expect(1).codes().contains(&"stale".to_owned()));

    lab.certshift("cp1", "extend").expect(0);
    lab.renew_credentials();
    lab.assert_it_runs_pods("after-the-repair");
    agents.assert_every_node_checks_clean();
}
