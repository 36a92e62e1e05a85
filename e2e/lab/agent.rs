//! Control planes that renew themselves, with certificates of minutes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use testkit::wait;

use crate::lab::Lab;
use crate::restarts;

const AGENT: &str = "--set operator.enabled=false --set agent.enabled=true";

/// Whether it has been given new files that its scheduler or controller-manager does not have yet.
fn is_halfway(lab: &Lab, node: &str) -> bool {
    lab.on(node, "for pid in $(pgrep -f '^kube-(scheduler|controller)'); do grep -s conf//deleted /proc/$pid/mountinfo || true; done").stdout.contains("deleted")
}

/// Returns when each of three nodes has renewed twice. `meanwhile` is told which are halfway.
fn renew_twice(name: &str, mut meanwhile: impl FnMut(&Lab, &[&String])) {
    let lab = Lab::up(name, 3, "10m");
    let mut serials = [const { BTreeSet::new() }; 3];
    let mut look = || {
        for (node, seen) in lab.nodes.iter().zip(&mut serials) {
            seen.insert(lab.read(node, "kubernetes/pki/apiserver.crt"));
        }
        serials.iter().all(|seen| seen.len() > 2)
    };
    look();
    // kubespray gives this folder to a user of its own.
    lab.on("cp2", "cd /etc/kubernetes; chown 4242 . scheduler.conf").expect(0);
    let writes = lab.start_writes();
    let logs = || {
        lab.beside(
            "kubectl -n kube-system logs -l app.kubernetes.io/component=agent --prefix --tail 40",
        )
        .stdout
    };
    let restarts = restarts::record(&lab, || {
        lab.install(&format!(
            "{AGENT} --set 'agent.extraArgs={{--lifetime=keep,--renew-before=5m}}'"
        ));
        let ended = wait::within(Duration::from_secs(1200), || {
            let has_renewed_twice = look();
            let halfway: Vec<_> = lab.nodes.iter().filter(|node| is_halfway(&lab, node)).collect();
            meanwhile(&lab, &halfway);
            (has_renewed_twice && halfway.is_empty()).then_some(())
        });
        assert!(ended.is_some(), "{}", logs());
    });
    restarts::assert_none_overlap(&restarts);
    assert_eq!(lab.on("cp2", "stat -c %u /etc/kubernetes/scheduler.conf").stdout, "4242\n");
    for node in &lab.nodes {
        assert!(restarts.iter().filter(|restart| restart.node == *node).count() >= 4, "{node}");
    }
    lab.assert_it_runs_pods("after-two-renewals");
    writes.assert_none_failed();
    lab.wait_until("every node reports its renewal", || {
        let status = lab.beside("$CERTSHIFT status -o json");
        status.status == 0
            && status.json()["nodes"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|node| node["last_renewal"].is_string())
                .count()
                == 3
    });
    println!("{}", lab.beside("$CERTSHIFT status").stdout);
}

#[test]
fn three_nodes_renew_themselves_twice_one_at_a_time() {
    renew_twice("agents", |_, _| ());
}

#[test]
fn the_same_holds_while_agents_are_deleted() {
    let (mut state, mut last, mut deleted) = (0x2545_f491_u32, Instant::now(), [0; 2]);
    renew_twice("deleted-agents", |lab, halfway| {
        // A seeded xorshift. The agent of a node that is halfway is picked far more often.
        state ^= state << 13;
        state ^= state >> 17;
        state ^= state << 5;
        let odds = if halfway.is_empty() { 60 } else { 3 };
        if state % odds == 0 && last.elapsed() > Duration::from_secs(20) {
            let node = halfway.first().copied().unwrap_or(&lab.nodes[state as usize / 64 % 3]);
            let delete = format!(
                "kubectl -n kube-system delete pod -l app.kubernetes.io/component=agent --field-selector spec.nodeName={node} --wait=false"
            );
            lab.beside(&delete).expect(0);
            last = Instant::now();
            deleted[halfway.len().min(1)] += 1;
        }
    });
    assert!(deleted[1] > 0);
    println!("agents deleted: {} at rest, {} halfway", deleted[0], deleted[1]);
}

#[test]
fn an_agent_that_dies_for_good_halfway_leaves_its_node_working() {
    let lab = Lab::up("dead-agent", 1, "4m");
    lab.on("cp1", "cp /etc/kubernetes/pki/apiserver.crt /run/old.crt").expect(0);
    lab.install(&format!("{AGENT} --set 'agent.extraArgs={{--lifetime=1h,--renew-before=2m}}'"));
    let writes = lab.start_writes();
    // Stopped first, so that it does no more while its Pod is taken away.
    let script = "cd /etc/kubernetes; cp scheduler.conf /run/; while cmp -s scheduler.conf /run/scheduler.conf; do sleep 0.02; done
        until ! pgrep -x kube-scheduler >/dev/null || ! grep -qs conf//deleted /proc/$(pgrep -x kube-scheduler)/mountinfo; do sleep 0.02; done
        kill -STOP $(pgrep -x certshift)";
    lab.on("cp1", script).expect(0);
    lab.beside("helm uninstall certshift -n certshift").expect(0);
    lab.wait_until("the agent is gone", || lab.on("cp1", "pgrep -x certshift").status != 0);
    assert!(is_halfway(&lab, "cp1"));

    lab.wait_until("the old certificates have expired", || {
        lab.on("cp1", "openssl x509 -in /run/old.crt -checkend 0").status != 0
    });
    lab.wait_until("the controller-manager has come back by itself", || !is_halfway(&lab, "cp1"));
    lab.assert_it_runs_pods("after-the-old-expiry");
    writes.assert_none_failed();
}
