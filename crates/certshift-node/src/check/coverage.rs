//! Says what a check of this node leaves out, so that "0 problems" is not read as more than it is.

use crate::names::{CertificateName, Component};
use crate::observe::inventory::Inventory;

pub(super) fn not_checked(inventory: &Inventory) -> Vec<String> {
    let layout = &inventory.layout;
    let api_server = layout.container(&Component::ApiServer);
    let is_control_plane = !layout.is_worker();
    let has_etcd = layout.expects(CertificateName::EtcdServer);
    let lacks_manifest =
        api_server.is_none() || (has_etcd && layout.container(&Component::Etcd).is_none());
    let has_sni = api_server.is_some_and(|it| it.flag("tls-sni-cert-key").is_some());
    let phrases = [
        (is_control_plane && !has_etcd, "the certificates of the external etcd's members"),
        (
            is_control_plane && lacks_manifest,
            "the addresses in certificates whose manifest is missing",
        ),
        (has_sni, "the certificates of --tls-sni-cert-key"),
        (
            inventory.kubelet_client().is_none(),
            "the kubelet's client certificate, which is not here",
        ),
        (is_control_plane, "whether the service-account keys fit each other"),
        (true, "other nodes, and certificates that are kept in the cluster"),
    ];
    phrases
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, phrase)| phrase.to_owned())
        .collect()
}
