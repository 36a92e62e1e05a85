//! Decides which processes need a restart, because they hold older credentials than the disk does.
//!
//! Only the state of the node decides this, never what a run has written. The API server and etcd
//! reload their certificates, so they are not covered here.

use certshift_core::{Code, Problem};

use crate::names::{CertificateName, Component};
use crate::observe::inventory::{Inventory, StoredCertificate};
use crate::observe::manifest::Container;
use crate::observe::process::Process;
use crate::problems::renew_command;
use crate::root::NodeRoot;

/// Ends the name of a kubelet client certificate that certshift wrote. The kubelet loads such a
/// one only when it starts.
pub(crate) const WRITTEN_BY_CERTSHIFT_SUFFIX: &str = "-certshift.pem";

/// A static Pod's container that reads a kubeconfig once, at its start.
pub(crate) struct KubeconfigUser<'a> {
    pub(crate) container: &'a Container,
    pub(crate) kubeconfigs: Vec<&'a StoredCertificate>,
}

impl<'a> KubeconfigUser<'a> {
    /// Returns a kubeconfig that has changed since the container's `process` read it.
    pub(crate) fn pending_restart(
        &self,
        root: &NodeRoot,
        process: &Process,
    ) -> Option<&'a StoredCertificate> {
        self.kubeconfigs.iter().copied().find(|kubeconfig| {
            let path = &kubeconfig.file.path;
            let mount = self.container.mount_of(root, path);
            mount.is_some_and(|mount| process.has_replaced_file_at(&mount.container_path))
                || root.resolve(path).metadata().is_ok_and(|file| process.predates(&file))
        })
    }
}

/// Returns the containers that use an embedded client certificate, in the order of their restarts.
/// A container that the kubelet would not start again is left out.
pub(crate) fn kubeconfig_users<'a>(
    root: &NodeRoot,
    inventory: &'a Inventory,
) -> Vec<KubeconfigUser<'a>> {
    let mut users = Vec::new();
    for container in &inventory.layout.containers {
        let reloads = matches!(container.component, Component::ApiServer | Component::Etcd);
        if reloads || !container.always_restarts {
            continue;
        }
        let is_used = |stored: &&StoredCertificate| {
            stored.credential.is_embedded() && container.mount_of(root, &stored.file.path).is_some()
        };
        let kubeconfigs: Vec<_> = inventory.certificates.iter().filter(is_used).collect();
        if !kubeconfigs.is_empty() {
            users.push(KubeconfigUser { container, kubeconfigs });
        }
    }
    users.sort_by_key(|user| match user.container.component {
        Component::Scheduler => 0,
        Component::ControllerManager => 1,
        _ => 2,
    });
    users
}

/// Returns the kubelet's client certificate, if it has changed since `kubelet` started and the
/// kubelet did not rotate it itself.
pub(crate) fn pending_kubelet_restart<'a>(
    root: &NodeRoot,
    inventory: &'a Inventory,
    kubelet: &Process,
) -> Option<&'a StoredCertificate> {
    let stored = kubelet_client_certificate(inventory)?;
    let path = &stored.credential.path;
    let is_written_by_kubelet = stored.name() == CertificateName::KubeletClient
        && !root.resolve(path).to_string_lossy().ends_with(WRITTEN_BY_CERTSHIFT_SUFFIX);
    let file_or_link = root.resolve_parent(path).symlink_metadata().ok()?;
    (!is_written_by_kubelet && kubelet.predates(&file_or_link)).then_some(stored)
}

/// The kubelet prefers the certificate that it rotates to the one in its kubeconfig.
pub(crate) fn kubelet_client_certificate(inventory: &Inventory) -> Option<&StoredCertificate> {
    inventory
        .certificate(CertificateName::KubeletClient)
        .or_else(|| inventory.certificate(CertificateName::KubeletConf))
}

/// The problem of a process whose restart is pending because `changed` has changed.
pub(crate) fn stale_process(
    root: &NodeRoot,
    component: &Component,
    process: &Process,
    changed: &StoredCertificate,
) -> Problem {
    let message = format!(
        "(process {}) started before {} changed, and still holds the old one",
        process.pid, changed.source
    );
    let live_flag = if root.is_system_root() { "" } else { " --live" };
    let fix = format!("{}{live_flag} restarts it", renew_command(root));
    Problem::new(Code::Stale, component, message, fix)
}
