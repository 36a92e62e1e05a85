//! Reaches the API server from a node.

use std::time::Duration;

use certshift_core::{Certificate, Problem};
use certshift_kube::{ApiClient, KubeconfigFlags};
use certshift_node::{KubeadmNode, KubeletIdentity};
use k8s_openapi::ByteString;
use serde_json::json;
use zeroize::Zeroizing;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Makes a new client for each use, since a renewal replaces admin.conf and may break connections.
#[derive(Clone, Copy)]
pub(crate) struct Connector<'a> {
    pub(crate) node: &'a KubeadmNode,
    identity: Identity<'a>,
}

#[derive(Clone, Copy)]
enum Identity<'a> {
    Chosen(&'a KubeconfigFlags),
    Admin,
    Kubelet,
}

impl<'a> Connector<'a> {
    /// Falls back to the node's admin.conf if no kubeconfig was named and the default one cannot be used.
    pub(crate) fn new(flags: &'a KubeconfigFlags, node: &'a KubeadmNode) -> Self {
        Self { node, identity: Identity::Chosen(flags) }
    }

    pub(crate) fn as_admin(node: &'a KubeadmNode) -> Self {
        Self { node, identity: Identity::Admin }
    }

    /// A worker acts as its kubelet, unless it was given a kubeconfig that exists. The systemd unit
    /// names admin.conf on every node.
    pub(crate) fn of_worker(flags: &'a KubeconfigFlags, node: &'a KubeadmNode) -> Self {
        match &flags.kubeconfig {
            Some(path) if path.exists() => Self::new(flags, node),
            _ => Self { node, identity: Identity::Kubelet },
        }
    }

    pub(crate) fn is_kubelet(self) -> bool {
        matches!(self.identity, Identity::Kubelet)
    }

    pub(crate) async fn connect(self) -> Result<ApiClient, Problem> {
        let admin =
            KubeconfigFlags { kubeconfig: Some(self.node.admin_kubeconfig()), context: None };
        let client = match self.identity {
            Identity::Chosen(flags) => match flags.connect().await {
                Err(_) if flags.is_default() => admin.connect().await,
                result => result,
            },
            Identity::Admin => admin.connect().await,
            Identity::Kubelet => {
                let kubelet = self.node.kubelet_identity()?;
                ApiClient::from_untrusted_kubeconfig(
                    &kubelet.source,
                    kubeconfig_of(&kubelet).as_bytes(),
                )
                .await
            }
        };
        Ok(client?.with_timeout(REQUEST_TIMEOUT))
    }
}

/// The kubelet's own kubeconfig names files by paths that are wrong inside the agent's container.
fn kubeconfig_of(kubelet: &KubeletIdentity) -> Zeroizing<String> {
    let data = |pem: &str| ByteString(pem.as_bytes().to_vec());
    let cas: String = kubelet.cas.iter().map(Certificate::to_pem).collect();
    let chain: String = kubelet.identity.chain().map(Certificate::to_pem).collect();
    let cluster = json!({
        "server": format!("https://{}", kubelet.server),
        "tls-server-name": kubelet.server_name,
        "certificate-authority-data": data(&cas),
    });
    let user = json!({
        "client-certificate-data": data(&chain),
        "client-key-data": data(&kubelet.identity.key().to_pem()),
    });
    let kubeconfig = json!({
        "clusters": [{"name": "kubelet", "cluster": cluster}],
        "users": [{"name": "kubelet", "user": user}],
        "contexts": [{"name": "kubelet", "context": {"cluster": "kubelet", "user": "kubelet"}}],
        "current-context": "kubelet",
    });
    Zeroizing::new(kubeconfig.to_string())
}
