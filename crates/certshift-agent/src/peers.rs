//! The health of the other control-plane nodes, as the API reports it.

use certshift_core::{Code, Problem};
use certshift_kube::node_status::CONTROL_PLANE_LABEL;
use certshift_kube::objects::{ObjectMetaExt, PodSummary};
use certshift_kube::{ApiClient, ApiError, Kind, ListFilter};
use certshift_node::Component;
use k8s_openapi::api::core::v1::Node;

use crate::node_condition;
use crate::policy::cluster::PeerHealth;

pub(crate) const NOT_READY: &str = "is not ready";

/// Peers that cannot be listed count as unhealthy. The Lease may work all the same.
pub(crate) async fn read_peers(client: &ApiClient, own_name: &str) -> PeerHealth {
    let unknown =
        |error: ApiError| PeerHealth { problem: Some(error.into()), ..PeerHealth::default() };
    try_read_peers(client, own_name).await.unwrap_or_else(unknown)
}

async fn try_read_peers(client: &ApiClient, own_name: &str) -> Result<PeerHealth, ApiError> {
    let control_plane = ListFilter::default().labels(CONTROL_PLANE_LABEL);
    let nodes: Vec<Node> = client.list(Kind::Node, &control_plane).await?;
    Ok(health_of(&nodes, &static_pods(client).await?, own_name))
}

/// Returns the control-plane Pods of all nodes.
pub(crate) async fn static_pods(client: &ApiClient) -> Result<Vec<PodSummary>, ApiError> {
    client
        .list(Kind::Pod, &ListFilter::within(Some("kube-system")).labels("tier=control-plane"))
        .await
}

pub(crate) fn is_ready(node: &Node) -> bool {
    node_condition::find(node, "Ready").is_some_and(node_condition::is_true)
}

fn health_of(nodes: &[Node], pods: &[PodSummary], own_name: &str) -> PeerHealth {
    let mut health = PeerHealth::default();
    for node in nodes {
        if node.metadata.name() == own_name {
            health.has_own_node = true;
        } else if let Some(fault) = fault_of(node, pods) {
            let problem = Problem::new(
                Code::WaitingForPeers,
                Kind::Node.object(&node.metadata),
                format!("{fault}, so {own_name} does not renew until its expiry is near"),
                "repair that node, or delete its Node if it is gone for good",
            );
            health.problem.get_or_insert(problem.warning());
        } else {
            health.healthy += 1;
        }
    }
    PeerHealth { total: nodes.len() - usize::from(health.has_own_node), ..health }
}

/// Returns what is wrong with `node`, as the rest of a sentence about it. `pods` are the
/// control-plane Pods of all nodes.
pub(crate) fn fault_of(node: &Node, pods: &[PodSummary]) -> Option<String> {
    if !is_ready(node) {
        return Some(NOT_READY.to_owned());
    }
    let own_pods = || pods.iter().filter(|pod| pod.node == node.metadata.name());
    if let Some(pod) = own_pods().find(|pod| !pod.is_ready) {
        return Some(format!("has {} marked not ready", pod.object.name));
    }
    let is_api_server = |pod: &PodSummary| {
        pod.labels.get("component").is_some_and(|name| name == Component::ApiServer.as_str())
    };
    (!own_pods().any(is_api_server)).then(|| "shows no API server".to_owned())
}
