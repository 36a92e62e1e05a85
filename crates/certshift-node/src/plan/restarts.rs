//! Which processes hold older credentials than the disk. This alone decides what is restarted.

use certshift_core::{Code, Problem};

use crate::Root;
use crate::observe::inventory::{Inventory, Item};
use crate::observe::layout::{API_SERVER, CONTROLLER_MANAGER, ETCD, Keeper, SCHEDULER};
use crate::observe::manifest::Container;
use crate::observe::process::Process;

/// Marks a kubelet certificate that the kubelet did not write itself, and so has not loaded.
pub(crate) const RECOVERED_SUFFIX: &str = "-certshift.pem";

/// A static pod's container that reads a kubeconfig once, at its start.
pub(crate) struct Holder<'a> {
    pub(crate) container: &'a Container,
    pub(crate) kubeconfigs: Vec<&'a Item>,
}

/// In the order to restart them.
pub(crate) fn holders<'a>(root: &Root, inventory: &'a Inventory) -> Vec<Holder<'a>> {
    let containers = inventory.layout.containers.iter().filter(|container| {
        container.always_restarts && ![API_SERVER, ETCD].contains(&container.name.as_str())
    });
    let holder = |container: &'a Container| {
        let is_held = |item: &&Item| {
            item.credential.is_embedded() && container.mount_of(root, &item.slot.path).is_some()
        };
        Some(Holder { container, kubeconfigs: inventory.items.iter().filter(is_held).collect() })
            .filter(|holder| !holder.kubeconfigs.is_empty())
    };
    let mut holders: Vec<_> = containers.filter_map(holder).collect();
    holders.sort_by_key(|holder| {
        [SCHEDULER, CONTROLLER_MANAGER]
            .iter()
            .position(|name| *name == holder.container.name)
            .unwrap_or(usize::MAX)
    });
    holders
}

impl<'a> Holder<'a> {
    /// The kubeconfig that `process` has an older edition of, if any.
    pub(crate) fn outdated(&self, root: &Root, process: &Process) -> Option<&'a Item> {
        self.kubeconfigs.iter().copied().find(|item| {
            let is_replaced = self
                .container
                .mount_of(root, &item.slot.path)
                .is_some_and(|mount| process.has_replaced_file_at(&mount.inside));
            is_replaced
                || root.real(&item.slot.path).metadata().is_ok_and(|file| process.predates(&file))
        })
    }
}

/// The kubelet's credentials, if `kubelet` has an older edition of them.
pub(crate) fn outdated_in_kubelet<'a>(
    root: &Root,
    inventory: &'a Inventory,
    kubelet: &Process,
) -> Option<&'a Item> {
    let item = kubelet_credentials(inventory)?;
    let file = root.real(&item.credential.file);
    let is_its_own =
        item.slot.keeper == Keeper::Kubelet && !file.to_string_lossy().ends_with(RECOVERED_SUFFIX);
    let changed = root.entry(&item.credential.file).symlink_metadata().ok()?;
    (!is_its_own && kubelet.predates(&changed)).then_some(item)
}

/// It prefers the certificate that it rotates to one in its kubeconfig.
pub(crate) fn kubelet_credentials(inventory: &Inventory) -> Option<&Item> {
    inventory.item("kubelet-client").or_else(|| inventory.item("kubelet.conf"))
}

pub(crate) fn stale(root: &Root, name: &str, process: &Process, item: &Item) -> Problem {
    let message = format!(
        "(process {}) started before {} changed, and still holds the old one",
        process.pid, item.source
    );
    let live = if root.is_this_machines() { "" } else { " --live" };
    Problem::new(
        Code::Stale,
        name,
        message,
        format!("{}{live} restarts it", crate::check::files::renew_command(root)),
    )
}
