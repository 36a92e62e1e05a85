//! The programs that read a client certificate only when they start, and whether each has the one
//! that is on disk. The API server and etcd reload theirs, so they are not among them.

use certshift_core::Validity;
use certshift_runtime::Endpoint;

use super::container::Container;
use super::inventory::{Inventory, StoredCertificate};
use super::process::Process;
use crate::names::{CertificateName, Component};
use crate::root::NodeRoot;

/// Ends the name of a kubelet client certificate that certshift wrote. The kubelet loads such a
/// one only when it starts.
pub(crate) const WRITTEN_BY_CERTSHIFT_SUFFIX: &str = "-certshift.pem";

/// The kubelet, or a static Pod's container that mounts a kubeconfig with an embedded certificate.
#[derive(Clone, Debug)]
pub(crate) struct KubeconfigUser {
    /// This is `None` for the kubelet.
    pub(crate) container: Option<Container>,
    pub(crate) kubeconfigs: Vec<CertificateName>,
}

/// The process of a [`KubeconfigUser`].
#[derive(Debug)]
pub(crate) struct UserProcess {
    pub(crate) process: Process,
    /// A certificate whose file has changed since the process read it.
    pub(crate) outdated: Option<CertificateName>,
    /// The dates of the certificate that the process holds, if they are known.
    pub(crate) held: Option<Validity>,
}

impl KubeconfigUser {
    pub(crate) fn kubelet() -> Self {
        Self { container: None, kubeconfigs: vec![CertificateName::KubeletConf] }
    }

    /// A container that the kubelet would not start again is left out.
    pub(super) fn containers(root: &NodeRoot, inventory: &Inventory) -> Vec<Self> {
        let restartable = inventory.layout.containers.iter().filter(|container| {
            container.always_restarts
                && !matches!(container.component, Component::ApiServer | Component::Etcd)
        });
        let users = restartable.map(|container| {
            let used = inventory.certificates.iter().filter(|stored| {
                stored.credential.certificate.is_embedded()
                    && container.mount_of(root, &stored.file.path).is_some()
            });
            let kubeconfigs = used.map(StoredCertificate::name).collect();
            Self { container: Some(container.clone()), kubeconfigs }
        });
        users.filter(|user| !user.kubeconfigs.is_empty()).collect()
    }

    pub(crate) fn component(&self) -> &Component {
        self.container.as_ref().map_or(&Component::Kubelet, |container| &container.component)
    }

    /// Returns the address that it gives to the API, if it is kube-vip.
    pub(crate) fn virtual_address(&self) -> Option<Endpoint> {
        self.container.as_ref()?.virtual_address()
    }

    /// The server that replaces the kubeconfig's.
    pub(crate) fn master(&self) -> Option<&str> {
        self.container.as_ref()?.flag("master")
    }

    pub(crate) fn certificates<'a>(
        &'a self,
        inventory: &'a Inventory,
    ) -> impl Iterator<Item = &'a StoredCertificate> {
        self.kubeconfigs.iter().filter_map(|name| inventory.client_of(*name))
    }

    /// Returns `None` if it is not running.
    pub(crate) fn process(&self, root: &NodeRoot, inventory: &Inventory) -> Option<UserProcess> {
        let process = match &self.container {
            Some(container) => Process::of_container(root, container)?,
            None => Process::of_kubelet()?,
        };
        let outdated = self.certificates(inventory).find(|stored| match &self.container {
            Some(container) => container_has_older(root, container, &process, stored),
            None => kubelet_has_older(&process, stored),
        });
        let current = self.certificates(inventory).map(|stored| stored.leaf().validity());
        let held = current.min_by_key(|it| it.not_after).filter(|_| outdated.is_none());
        Some(UserProcess { outdated: outdated.map(StoredCertificate::name), held, process })
    }
}

fn container_has_older(
    root: &NodeRoot,
    container: &Container,
    process: &Process,
    stored: &StoredCertificate,
) -> bool {
    let mount = container.mount_of(root, &stored.file.path);
    let file = stored.credential.certificate.target.metadata();
    mount.is_some_and(|mount| process.has_replaced_file_at(&mount.container_path))
        || file.is_ok_and(|file| process.predates(&file))
}

/// A certificate that the kubelet rotated itself is in use at once.
fn kubelet_has_older(kubelet: &Process, stored: &StoredCertificate) -> bool {
    let location = &stored.credential.certificate;
    let is_written_by_kubelet = stored.name() == CertificateName::KubeletClient
        && !location.target.to_string_lossy().ends_with(WRITTEN_BY_CERTSHIFT_SUFFIX);
    let files = [&location.target].into_iter().chain(&location.link);
    let mut files = files.filter_map(|path| path.symlink_metadata().ok());
    !is_written_by_kubelet && files.any(|file| kubelet.predates(&file))
}
