//! Reads the kubelet's own credentials, with which the agent of a worker calls the API.

use certshift_core::{Certificate, Code, Identity, Problem};
use certshift_runtime::Endpoint;

use crate::names::CertificateName;
use crate::node::KubeadmNode;
use crate::observe::inventory::Inventory;

pub struct KubeletIdentity {
    /// The path of the kubelet's kubeconfig, for messages.
    pub source: String,
    pub server: Endpoint,
    pub server_name: String,
    pub cas: Vec<Certificate>,
    pub identity: Identity,
}

impl KubeadmNode {
    pub fn kubelet_identity(&self) -> Result<KubeletIdentity, Problem> {
        let inventory = Inventory::read(self)?;
        let read = || {
            let server = inventory.server_of(CertificateName::KubeletConf)?;
            Some(KubeletIdentity {
                source: server.source.clone(),
                server: server.endpoint.clone()?,
                server_name: server.server_name()?.to_owned(),
                cas: server.trusted_cas().to_vec(),
                identity: inventory.kubelet_client()?.credential.identity.clone(),
            })
        };
        read().ok_or_else(|| {
            let message = "has no client certificate, or no HTTPS server that needs no proxy";
            Problem::new(
                Code::Unreadable,
                CertificateName::KubeletConf,
                message,
                "see certshift node check",
            )
        })
    }
}
