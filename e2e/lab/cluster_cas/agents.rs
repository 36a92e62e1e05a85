//! Starts the agents, and gives them orders as an administrator would.

use std::time::{Duration, Instant};

use serde_json::Value;
use testkit::{Output, Process, wait};

use crate::lab::Lab;

/// Three nodes restart everything several times, and the kubelet backs off more each time.
const LIMIT: Duration = Duration::from_secs(40 * 60);

pub(super) struct Agents<'a> {
    lab: &'a Lab,
    /// This is empty if the agents run in Pods.
    processes: Vec<Process>,
}

impl<'a> Agents<'a> {
    pub(super) fn in_pods(lab: &'a Lab) -> Self {
        lab.install(
            "--set operator.enabled=false --set agent.enabled=true --set agent.workers=true",
        );
        Self { lab, processes: Vec::new() }.once_all_report()
    }

    /// Each runs with the unit's command, and is started again whenever it ends.
    #[cfg(feature = "full")]
    pub(super) fn on_hosts(lab: &'a Lab) -> Self {
        let script = "while true; do $CERTSHIFT node agent --kubeconfig /etc/kubernetes/admin.conf || true; sleep 1; done";
        let start =
            |node: &String| Process::start(&mut lab.command(&["on", node, "bash", "-c", script]));
        Self { lab, processes: lab.all_nodes().iter().map(start).collect() }.once_all_report()
    }

    /// Uses the kubeconfig that the agent keeps current on the first node.
    pub(super) fn cluster(&self, arguments: &str) -> Output {
        self.lab.on(
            "cp1",
            &format!("exec $CERTSHIFT cluster {arguments} --kubeconfig /etc/kubernetes/admin.conf"),
        )
    }

    /// Returns `Null` if the API does not answer.
    pub(super) fn status(&self) -> Value {
        serde_json::from_str(&self.cluster("status -o json").stdout).unwrap_or_default()
    }

    /// Runs an order with `--wait`, and calls `meanwhile` with the phase that it has printed last.
    #[track_caller]
    pub(super) fn order_with(&self, order: &str, mut meanwhile: impl FnMut(&str)) {
        let script = format!(
            "exec $CERTSHIFT cluster {order} --yes --wait --kubeconfig /etc/kubernetes/admin.conf"
        );
        let (began, mut command) =
            (Instant::now(), self.lab.command(&["on", "cp1", "bash", "-c", &script]));
        let mut process = Process::start(&mut command);
        let ended = wait::within(LIMIT, || {
            meanwhile(&last_phase(&process.log()));
            (!process.is_running()).then_some(())
        });
        assert!(ended.is_some() && process.wait() == 0, "{}\n{}", process.log(), self.logs());
        println!("{}: cluster {order} took {:.0?}", self.lab.name, began.elapsed());
    }

    #[track_caller]
    pub(super) fn order(&self, order: &str) {
        self.order_with(order, |_| ());
    }

    /// Returns the page of the first node's agent, which must run in a Pod.
    pub(super) fn metrics(&self) -> String {
        self.lab.beside("curl -sSf --noproxy '*' http://10.77.0.11:9463/metrics").expect(0).stdout
    }

    pub(super) fn logs(&self) -> String {
        let of_pods = |node: &String| {
            self.lab.on(node, "cat /var/log/pods/*certshift-agent*/agent/*.log").stdout
        };
        let logs = self.lab.all_nodes().iter().map(of_pods).collect::<Vec<_>>().into_iter();
        logs.chain(self.processes.iter().map(Process::log)).collect::<Vec<_>>().join("\n")
    }

    /// Compares with each line of the keys that the first node has now.
    #[track_caller]
    pub(super) fn assert_no_key_is_in(&self, text: &str) {
        let keys = "cd /etc/kubernetes/pki; sed -n '/BEGIN.*PRIVATE/,/END/p' {ca,front-proxy-ca,etcd/ca,sa}.key | grep -v PRIVATE";
        let keys = self.lab.on("cp1", keys).expect(0).stdout;
        assert!(keys.lines().count() >= 4 && !text.contains("PRIVATE KEY"));
        assert_eq!(keys.lines().find(|line| line.len() == 64 && text.contains(line)), None);
    }

    /// Returns the state, every node's report and the Events, as anyone who may read them sees them.
    pub(super) fn published(&self) -> String {
        self.lab.on("cp1", "kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system get configmaps,nodes,events -o json").stdout
    }

    #[track_caller]
    pub(super) fn assert_every_node_checks_clean(&self) {
        for node in self.lab.all_nodes() {
            self.lab.certshift(&node, "check").expect(0);
        }
    }

    fn once_all_report(self) -> Self {
        self.lab.wait_until("every node has an agent", || {
            self.status()["nodes"]
                .as_array()
                .is_some_and(|it| it.iter().all(|node| node["state"] == "current"))
        });
        self
    }
}

/// Progress lines begin with a time, such as `1:05  Trusting`.
fn last_phase(log: &str) -> String {
    let mut phases =
        log.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [time, phase] if time.starts_with(|it: char| it.is_ascii_digit()) => Some(phase),
            _ => None,
        });
    phases.next_back().unwrap_or_default().to_owned()
}
