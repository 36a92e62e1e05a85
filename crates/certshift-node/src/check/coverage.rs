//! Says what a check of this node leaves out, so that "0 problems" is not read as more than it is.

use certshift_core::Certificate;

use crate::names::{CertificateName, Component};
use crate::observe::inventory::Inventory;

pub(super) fn not_checked(inventory: &Inventory) -> Vec<String> {
    let layout = &inventory.layout;
    let api_server = layout.container(&Component::ApiServer);
    let is_control_plane = !layout.is_worker();
    let has_etcd = layout.expects(CertificateName::EtcdServer);
    let lacks_manifest =
        api_server.is_none() || (has_etcd && layout.container(&Component::Etcd).is_none());
    let kubelet = inventory.kubelet_client();
    let lacks_server = inventory.server_of(CertificateName::KubeletConf).is_none();
    let phrases = [
        (
            is_control_plane && !has_etcd,
            "the certificates of the external etcd's members, and whether they and the API server accept each other",
        ),
        (
            is_control_plane && lacks_manifest,
            "the addresses in certificates whose manifest is missing",
        ),
        (inventory.has_sni_certificates(), "the certificates of --tls-sni-cert-key"),
        (kubelet.is_none(), "the kubelet's client certificate, which is not here"),
        (
            kubelet.is_some() && layout.kubelet.flag("hostname-override").is_none(),
            "whether the kubelet's certificate is for this Node, whose name is not known",
        ),
        (
            kubelet.is_some() && lacks_server,
            "the kubelet's server and its CA, which its kubeconfig does not name",
        ),
        (is_control_plane, "whether the service-account keys fit each other"),
        (true, "other nodes, and certificates that are kept in the cluster"),
    ];
    let phrases = phrases.into_iter().filter(|(applies, _)| *applies).map(|(_, it)| it.to_owned());
    let of_authorities = inventory.authorities.iter().filter(|it| lacks_root(&it.certificates));
    let roots = of_authorities.map(|it| format!("the CAs above the one in {}", it.source));
    let of_servers = inventory.servers.iter().filter(|it| it.cas.as_ref().is_ok_and(Vec::is_empty));
    let servers = of_servers
        .map(|it| format!("whether {} trusts its server, since it names no CA", it.source));
    roots.chain(servers).chain(phrases).collect()
}

fn lacks_root(cas: &[Certificate]) -> bool {
    cas.iter().any(|ca| cas.iter().all(|issuer| issuer.subject() != ca.issuer()))
}
