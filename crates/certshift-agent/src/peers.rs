//! The health of the other control-plane nodes, as the API has it.

use certshift_core::{Code, Problem};
use certshift_kube::legacy::node_status::CONTROL_PLANE;
use serde::Deserialize;

use certshift_kube::legacy::api::{ApiError, Cluster, Filter, Kind};
use certshift_kube::legacy::objects::{Condition, Meta, Pod, is_true};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeObject {
    pub(crate) metadata: Meta,
    pub(crate) status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeStatus {
    pub(crate) conditions: Vec<Condition>,
}

pub(crate) struct Peers {
    pub(crate) healthy: usize,
    /// Of the first that is not.
    pub(crate) problem: Option<Problem>,
}

pub(crate) async fn survey(cluster: &Cluster, own: &str) -> Result<Peers, ApiError> {
    let nodes: Vec<NodeObject> =
        cluster.list(Kind::Node, &Filter::default().labels(CONTROL_PLANE)).await?;
    let pods: Vec<Pod> = cluster
        .list(Kind::Pod, &Filter::within(Some("kube-system")).labels("tier=control-plane"))
        .await?;
    let mut peers = Peers { healthy: 0, problem: None };
    for NodeObject { metadata: Meta { name, .. }, status } in
        nodes.iter().filter(|node| node.metadata.name != own)
    {
        let mut there = pods.iter().filter(|pod| pod.node == *name);
        let fault = if !is_true(&status.conditions, "Ready") {
            "is not ready".to_owned()
        } else if let Some(pod) = there.clone().find(|pod| !pod.is_ready) {
            format!("has {} down", pod.object.name)
        } else if !there
            .any(|pod| pod.labels.get("component").is_some_and(|it| it == super::API_SERVER))
        {
            "shows no API server".to_owned()
        } else {
            peers.healthy += 1;
            continue;
        };
        let (message, fix) = (
            format!("{fault}, so {own} does not renew until its expiry is near"),
            "mend that node, or delete its Node if it is gone for good",
        );
        peers.problem.get_or_insert(
            Problem::new(Code::WaitingForPeers, Kind::Node.named("", name), message, fix).warning(),
        );
    }
    Ok(peers)
}
