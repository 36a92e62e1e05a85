//! Clusters whose certificates last only minutes.

use std::thread;
use std::time::Instant;

use testkit::Output;

use crate::lab::{Lab, strings};
use crate::renewal::renew_all_under_load;

fn outlives_its_first_certificates(name: &str, nodes: usize) {
    let lab = Lab::up(name, nodes, "5m");
    let last = lab.nodes.last().unwrap();
    lab.on(last, "cp /etc/kubernetes/pki/apiserver.crt old.crt").expect(0);
    renew_all_under_load(&lab, "--lifetime 1y");
    lab.wait_until("the old certificates have expired", || {
        lab.on(last, "openssl x509 -in old.crt -noout -checkend 0").status != 0
    });
    lab.assert_it_runs_pods("after-the-old-expiry");
    for node in &lab.nodes {
        assert_eq!(strings(&lab.certshift(node, "renew").expect(0).json()["restarted"]), [""; 0]);
    }
}

#[test]
fn one_renewed_node_works_past_the_old_expiry() {
    outlives_its_first_certificates("past-one", 1);
}

#[test]
fn a_cluster_of_three_renewed_nodes_works_past_the_old_expiry() {
    outlives_its_first_certificates("past-three", 3);
}

/// Returns when every leaf has expired and every kubelet, restarted, fails to start.
pub(crate) fn leave_to_expire(lab: &Lab) {
    for node in &lab.nodes {
        let expired = "for file in /etc/kubernetes/pki/apiserver.crt /var/lib/kubelet/pki/kubelet-client-current.pem; do
            if openssl x509 -in $file -noout -checkend 0; then exit 1; fi; done";
        lab.wait_until("everything has expired", || lab.on(node, expired).status == 0);
    }
    for node in &lab.nodes {
        lab.on(node, "pkill -x kubelet || true").expect(0);
        lab.wait_until("the kubelet cannot start", || {
            lab.on(node, "grep -q 'bootstrap client certificate.*expired' /var/log/kubelet.log")
                .status
                == 0
        });
    }
    assert_ne!(lab.beside("kubectl get nodes --request-timeout 5s").status, 0);
}

/// Renews `node`, and prints at which second each step was reported.
fn renew_timed(lab: &Lab, node: &str) -> Output {
    let renew = "{ $CERTSHIFT node renew --lifetime 1y -o json 2>&1 >&3 | while read -r line; do echo \"$SECONDS s: $line\"; done >&2; } 3>&1";
    let output = lab.on(node, renew);
    output
        .stderr
        .lines()
        .filter(|line| !line.contains(": renewed "))
        .for_each(|line| println!("{node} {line}"));
    output
}

#[test]
fn an_expired_node_comes_back_with_one_command() {
    let lab = Lab::up("expired-one", 1, "2m");
    leave_to_expire(&lab);
    assert!(
        lab.certshift("cp1", "check")
            .expect(1)
            .codes()
            .iter()
            .filter(|code| *code == "expired")
            .count()
            >= 12
    );
    let start = Instant::now();
    lab.certshift("cp1", "renew").expect(0);
    println!("one expired node came back in {:.1?}", start.elapsed());
    lab.assert_it_runs_pods("after-recovery");
    lab.certshift("cp1", "check").expect(0);
}

#[test]
fn a_cluster_of_three_expired_nodes_comes_back_with_one_command_on_each() {
    let lab = three_expired_nodes("expired-three");
    let start = Instant::now();
    let first = renew_timed(&lab, "cp1").expect(1);
    let message = first.json()["problems"][0]["message"].to_string();
    assert!(
        first.codes() == ["waiting-for-peers"]
            && message.contains("cp2 at")
            && message.contains("cp3 at"),
        "{}",
        first.stdout
    );
    for node in ["cp2", "cp3"] {
        renew_timed(&lab, node).expect(0);
    }
    println!("three expired nodes came back in {:.1?}", start.elapsed());
    assert_it_has_recovered(&lab);
}

#[test]
fn three_expired_nodes_may_be_renewed_at_the_same_time() {
    let lab = three_expired_nodes("expired-at-once");
    let start = Instant::now();
    thread::scope(|scope| {
        for node in &lab.nodes {
            scope.spawn(|| {
                let codes = renew_timed(&lab, node).codes();
                assert!(codes.iter().all(|code| code == "waiting-for-peers"), "{codes:?}");
            });
        }
    });
    println!("three expired nodes came back at once in {:.1?}", start.elapsed());
    assert_it_has_recovered(&lab);
}

fn three_expired_nodes(name: &str) -> Lab {
    let lab = Lab::up(name, 3, "4m");
    leave_to_expire(&lab);
    // As after a reboot. Otherwise etcd's old connections would carry its quorum past the expiry.
    for node in &lab.nodes {
        lab.on(node, "pkill -KILL -x etcd").expect(0);
    }
    lab
}

fn assert_it_has_recovered(lab: &Lab) {
    lab.assert_it_runs_pods("after-recovery");
    for node in &lab.nodes {
        lab.wait_until(&format!("{node} has no problem"), || {
            lab.certshift(node, "check").status == 0
        });
    }
}
