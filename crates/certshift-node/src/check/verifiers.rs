//! Who verifies each certificate, and by which file of CAs.

use certshift_core::Certificate;

use crate::names::{CertificateName, Component};
use crate::observe::inventory::Inventory;

pub(super) struct Verifier<'a> {
    /// Who refuses a certificate that does not verify, for messages.
    pub(super) peer: &'static str,
    pub(super) source: &'a str,
    pub(super) cas: &'a [Certificate],
    pub(super) certainty: Certainty,
}

/// How sure it is that the peer trusts only these CAs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Certainty {
    Known,
    /// The peer is on another node, to which kubeadm gives the same CAs.
    Likely,
    Unknown,
}

/// Returns `None` if the file of CAs cannot be read.
pub(super) fn verifier_of(inventory: &Inventory, purpose: CertificateName) -> Option<Verifier<'_>> {
    use CertificateName::*;
    use Component::{ApiServer as Api, ControllerManager, Etcd, Kubelet};
    let layout = &inventory.layout;
    let flag = |component: Component, flag| inventory.pem_file(&component, flag);
    let (peer, file, default_ca) = match purpose {
        ApiServer => ("every Pod", flag(ControllerManager, "root-ca-file"), Ca),
        ApiServerKubeletClient => ("the kubelet", flag(Kubelet, "client-ca-file"), Ca),
        KubeletServer => ("the API server", flag(Api, "kubelet-certificate-authority"), Ca),
        FrontProxyClient => ("every extension API server", None, FrontProxyCa),
        EtcdServer => ("the API server", flag(Api, "etcd-cafile"), EtcdCa),
        EtcdPeer => ("every other member", flag(Etcd, "peer-trusted-ca-file"), EtcdCa),
        ApiServerEtcdClient | EtcdHealthcheckClient => ("etcd", None, EtcdCa),
        _ => ("the API server", None, Ca),
    };
    let certainty = match purpose {
        KubeletServer if file.is_none() => Certainty::Unknown,
        ApiServerEtcdClient if !layout.expects(EtcdServer) => Certainty::Unknown,
        EtcdServer | EtcdPeer | EtcdHealthcheckClient => Certainty::Known,
        _ if layout.is_worker() => Certainty::Likely,
        _ => Certainty::Known,
    };
    let (source, cas) = match file {
        Some(file) => (&file.source, file.contents.as_ref().ok()?.certificates.as_slice()),
        None => {
            inventory.authority(default_ca).map(|ca| (&ca.source, ca.certificates.as_slice()))?
        }
    };
    Some(Verifier { peer, source, cas, certainty })
}
