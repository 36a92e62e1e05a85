//! Reaches the API server from a control-plane node.

use certshift_core::Problem;
use certshift_kube::legacy::{Access, Cluster};
use certshift_node::Node;

/// Falls back to the node's admin.conf if no kubeconfig was named and none is found.
pub(crate) async fn connect(access: &Access, node: &Node) -> Result<Cluster, Problem> {
    match access.connect().await {
        Err(_) if access.kubeconfig.is_none() && access.context.is_none() => {
            connect_as_admin(node).await
        }
        result => result,
    }
}

pub(crate) async fn connect_as_admin(node: &Node) -> Result<Cluster, Problem> {
    Access { kubeconfig: Some(node.administrators_kubeconfig()), context: None }.connect().await
}
