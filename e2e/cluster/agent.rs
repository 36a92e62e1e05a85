//! When the agent renews and what it reports, tested on file trees so that no process is touched.

use std::process::Command;

use serde_json::{Value, json};
use testkit::kube::ApiServer;
use testkit::node::{PKI, Tree};
use testkit::{Process, Spec, net, output, wait};

use crate::space::{Space, items, object};

const LEASE: &str =
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/certshift-node-renewal";

/// A Node with its API server's Pod, and the file tree that its agent works on.
struct ControlPlaneNode<'a> {
    space: &'a Space<'a>,
    name: &'static str,
    files: Tree,
    original_certificate: String,
    admin: String,
}

impl<'a> ControlPlaneNode<'a> {
    /// Creates a healthy node whose certificates expire in `days`.
    fn new(space: &'a Space<'a>, name: &'static str, days: i64) -> Self {
        let labels = json!({ "node-role.kubernetes.io/control-plane": "" });
        space.api.apply(&object("v1 Node", name, json!({ "metadata": { "labels": labels } })));
        let ready = json!({ "status": { "conditions": [{ "type": "Ready", "status": "True" }] } });
        space.api.patch(&format!("/api/v1/nodes/{name}/status"), &ready);
        let metadata =
            json!({ "labels": { "tier": "control-plane", "component": "kube-apiserver" } });
        space.apply("v1 Pod", &format!("kube-apiserver-{name}"), json!({ "metadata": metadata, "spec": { "nodeName": name, "containers": [{ "name": "app", "image": "none" }] } }));
        let files = Tree::new(days - 365, days);
        let node = Self {
            space,
            name,
            original_certificate: files.dir.read(&format!("{PKI}/apiserver.crt")),
            files,
            admin: net::free_address(),
        };
        node.set_api_server_ready("True");
        node
    }

    fn set_api_server_ready(&self, ready: &str) {
        let status = json!({ "status": { "conditions": [{ "type": "Ready", "status": ready }] } });
        self.space.api.patch(
            &format!(
                "{}/status",
                self.space.path("v1 Pod", &format!("kube-apiserver-{}", self.name))
            ),
            &status,
        );
    }

    fn command(&self, flags: &str) -> Command {
        let (root, name, admin) = (self.files.dir.path().display(), self.name, &self.admin);
        self.space.command(&format!(
            "node agent --root {root} --node-name {name} --admin {admin} --interval 1s {flags}"
        ))
    }

    fn start_agent(&self, flags: &str) -> Process {
        Process::start(&mut self.command(flags))
    }

    fn is_renewed(&self) -> bool {
        self.files.dir.read(&format!("{PKI}/apiserver.crt")) != self.original_certificate
    }

    #[track_caller]
    fn wait_for_condition(&self, status: &str) -> Value {
        let find = |node: &Value| {
            items(&node["status"]["conditions"])
                .iter()
                .find(|it| it["type"] == "CertificatesExpiring" && it["status"] == status)
                .cloned()
        };
        find(&self.space.api.wait_for(
            &format!("/api/v1/nodes/{}", self.name),
            "has the condition",
            |node| find(node).is_some(),
        ))
        .unwrap()
    }
}

fn closed_window() -> String {
    let in_three_days =
        output(Command::new("date").args(["-u", "-d", "3 days", "+%a"]).env("LC_ALL", "C")).stdout;
    format!("--window {}@02:00-04:00", in_three_days.trim())
}

#[test]
fn a_node_waits_for_its_window_its_peers_the_lease_and_a_resume_unless_its_expiry_is_near() {
    let server = ApiServer::start();
    let (space, events) = (Space::on(&server, "kube-system"), Space::on(&server, "default"));
    let [one, two, three, urgent] = [("one", 60), ("two", 60), ("three", 60), ("urgent", 20)]
        .map(|(name, days)| ControlPlaneNode::new(&space, name, days));
    assert!(
        output(&mut one.command("--renew-before 1y --lifetime 1y"))
            .expect(2)
            .stderr
            .contains("longer than --renew-before")
    );

    let agent = one.start_agent("--report-only");
    assert_eq!(one.wait_for_condition("True")["reason"], "Expiring");
    events.wait_for_event("one", "Expiring");
    assert_eq!(space.run("status -o json").expect(1).codes(), ["expiring"]);
    drop(agent);

    let closed_window = closed_window();
    let agent = one.start_agent(&closed_window);
    agent.wait_for("the maintenance window is closed");
    one.wait_for_condition("False");
    drop(agent);

    two.set_api_server_ready("False");
    let agent = one.start_agent("");
    agent.wait_for("node/two has kube-apiserver-two marked not ready");
    space.apply(
        "coordination.k8s.io/v1 Lease",
        "certshift-node-renewal",
        json!({ "spec": { "holderIdentity": "three", "leaseDurationSeconds": 3600 } }),
    );
    two.set_api_server_ready("True");
    agent.wait_for("three has its turn");
    assert!(!one.is_renewed());

    // An agent that finds the Lease in its own name renews at once. This one fails, because a file
    // is in the way of its backup folder.
    three.files.dir.write("var/lib/certshift", "in the way");
    let _failing = three.start_agent("");
    agent.wait_for("node/three failed its renewal");
    assert_eq!(net::metric(&one.admin, "certshift_node_halted", ""), Some(1));
    assert!(space.run("status -o json").expect(1).codes().contains(&"halted".to_owned()));

    two.set_api_server_ready("False");
    let _urgent_agent = urgent.start_agent(&closed_window);
    wait::until("the urgent one renews all the same", || urgent.is_renewed());
    assert!(!one.is_renewed() && !three.is_renewed());

    two.set_api_server_ready("True");
    std::fs::remove_file(three.files.dir.join("var/lib/certshift")).unwrap();
    assert!(space.run("node resume").expect(0).stdout.contains("after the failure on node/three"));
    events.wait_for_event("one", "CertificatesRenewed");
    events.wait_for_event("three", "CertificatesRenewed");
    assert!(one.is_renewed() && three.is_renewed());
    space.api.wait_for(LEASE, "is free", |lease| lease["spec"]["holderIdentity"] == "");
    let shown = space.run("status").expect(0).stdout;
    assert!(
        shown.lines().any(|line| line.starts_with("two ") && line.contains("no agent reports")),
        "{shown}"
    );
    assert!(shown.lines().any(|line| line.starts_with("one ") && line.ends_with("ago")), "{shown}");
    assert!(
        net::metric(
            &one.admin,
            "certshift_node_certificate_expiry_timestamp_seconds",
            "name=\"ca\""
        )
        .is_some()
    );

    // Without the API, only a node whose certificates expire imminently renews.
    let expired = ControlPlaneNode::new(&space, "expired", -1);
    server.halt();
    let (waiting, alone) = (two.start_agent(""), expired.start_agent(""));
    alone.wait_for("going ahead alone");
    waiting.wait_for("cannot be used");
    wait::until("it has renewed", || expired.is_renewed());
    assert!(!two.is_renewed());
    server.resume();
    events.wait_for_event("expired", "CertificatesRenewed");
}

#[test]
fn a_node_follows_the_clusters_lifetime_and_its_kubelets_name_and_judges_urgency_by_its_own_files()
{
    let server = ApiServer::start();
    let (space, events) = (Space::on(&server, "kube-system"), Space::on(&server, "default"));
    let node = ControlPlaneNode {
        files: Tree::new(-61, 29),
        ..ControlPlaneNode::new(&space, "renamed", 29)
    };
    node.files.add_kubelet(&node.files.ca.issue(&Spec::new("system:node:renamed").days(-1, 364)));
    let configuration =
        json!({ "data": { "ClusterConfiguration": "certificateValidityPeriod: 1200h0m0s" } });
    space.apply("v1 ConfigMap", "kubeadm-config", configuration);
    let start = |flags: &str| {
        let root = node.files.dir.path().display();
        Process::start(
            &mut space.command(&format!("node agent --root {root} --interval 1s {flags}")),
        )
    };

    // A third of a year's lead time would be 30 days. These files last 90 days, so it is 10.
    let agent = start(&closed_window());
    agent.wait_for("managing renamed");
    agent.wait_for("the maintenance window is closed");
    drop(agent);

    let _agent = start("--lifetime keep --renew-before 30d");
    events.wait_for_event("renamed", "CertificatesRenewed");
    let lasts = |days: u32| {
        let (file, seconds) = (node.files.dir.join(&format!("{PKI}/apiserver.crt")), days * 86_400);
        let check = ["x509", "-noout", "-checkend", &seconds.to_string(), "-in"];
        output(Command::new("openssl").args(check).arg(file)).status == 0
    };
    assert!(lasts(49) && !lasts(51));
}

#[test]
fn an_agent_that_the_api_refuses_does_not_go_ahead_alone() {
    let server = ApiServer::start();
    let space = Space::on(&server, "kube-system");
    let [imminent, expired] = [("imminent", 5), ("expired", -1)]
        .map(|(name, days)| ControlPlaneNode::new(&space, name, days));
    space.act_as(Some("nobody"));
    let (waiting, writing) = (imminent.start_agent(""), expired.start_agent(""));
    waiting.wait_for("grant get on leases");
    writing.wait_for("writing the files and restarting nothing");
    wait::until("it has new files", || expired.is_renewed());
    assert!(!imminent.is_renewed() && writing.count("alone") == 0);
}

#[test]
fn an_agent_that_may_only_read_the_lease_still_writes_its_files_in_time() {
    let server = ApiServer::start();
    let space = Space::on(&server, "kube-system");
    let node = ControlPlaneNode::new(&space, "one", 1);
    let grant = "kubectl -n kube-system create role reader --verb get --resource leases
        kubectl -n kube-system create rolebinding reader --role reader --user reader";
    server.shell(grant).expect(0);
    wait::until("the role is in force", || {
        server.shell("kubectl -n kube-system auth can-i get leases --as reader").status == 0
    });
    space.act_as(Some("reader"));
    let agent = node.start_agent("");
    agent.wait_for("cannot create resource");
    wait::until("it has new files", || node.is_renewed());
}
