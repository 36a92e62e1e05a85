//! Reaches the API server from a control-plane node.

use std::time::Duration;

use certshift_core::Problem;
use certshift_kube::{ApiClient, KubeconfigFlags};
use certshift_node::KubeadmNode;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Makes a new client for each use, since a renewal replaces admin.conf and may break connections.
#[derive(Clone, Copy)]
pub(crate) struct Connector<'a> {
    node: &'a KubeadmNode,
    flags: Option<&'a KubeconfigFlags>,
}

impl<'a> Connector<'a> {
    /// Falls back to the node's admin.conf if no kubeconfig was named and the default one cannot be used.
    pub(crate) fn new(flags: &'a KubeconfigFlags, node: &'a KubeadmNode) -> Self {
        Self { node, flags: Some(flags) }
    }

    pub(crate) fn as_admin(node: &'a KubeadmNode) -> Self {
        Self { node, flags: None }
    }

    pub(crate) async fn connect(self) -> Result<ApiClient, Problem> {
        let admin =
            KubeconfigFlags { kubeconfig: Some(self.node.admin_kubeconfig()), context: None };
        let flags = self.flags.unwrap_or(&admin);
        let client = match flags.connect().await {
            Err(_) if flags.is_default() => admin.connect().await,
            result => result,
        };
        Ok(client?.with_timeout(REQUEST_TIMEOUT))
    }
}
