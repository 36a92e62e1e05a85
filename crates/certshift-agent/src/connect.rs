//! Reaches the API server from a control-plane node.

use certshift_core::Problem;
use certshift_kube::{ApiClient, KubeconfigFlags};
use certshift_node::KubeadmNode;

/// Falls back to the node's admin.conf if no kubeconfig was named and the default one cannot be used.
pub(crate) async fn connect(
    flags: &KubeconfigFlags,
    node: &KubeadmNode,
) -> Result<ApiClient, Problem> {
    match flags.connect().await {
        Err(_) if flags.is_default() => connect_as_admin(node).await,
        result => result,
    }
}

pub(crate) async fn connect_as_admin(node: &KubeadmNode) -> Result<ApiClient, Problem> {
    KubeconfigFlags { kubeconfig: Some(node.admin_kubeconfig()), context: None }.connect().await
}
