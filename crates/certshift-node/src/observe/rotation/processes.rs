//! Finds when each component started, and with which flags.

use jiff::Timestamp;

use crate::names::Component;
use crate::observe::arguments::Arguments;
use crate::observe::inventory::Inventory;
use crate::observe::kubeconfig_user::KubeconfigUser;
use crate::observe::process::Process;
use crate::root::NodeRoot;

pub(crate) struct Running {
    pub(crate) component: Component,
    pub(crate) started: Timestamp,
    pub(crate) arguments: Arguments,
    /// Whether its client certificate has been replaced since it started.
    pub(crate) has_old_certificate: bool,
}

/// A component that is not running is left out.
pub(super) fn read_all(
    root: &NodeRoot,
    inventory: &Inventory,
    users: &[KubeconfigUser],
) -> Vec<Running> {
    let running = |component: &Component, process: Process, has_old_certificate| Running {
        component: component.clone(),
        started: process.started,
        arguments: process.arguments().unwrap_or_default(),
        has_old_certificate,
    };
    let of_users = users.iter().filter_map(|user| {
        let found = user.process(root, inventory)?;
        Some(running(user.component(), found.process, found.outdated.is_some()))
    });
    let of_servers = [Component::ApiServer, Component::Etcd].into_iter().filter_map(|component| {
        let process = Process::of_container(root, inventory.layout.container(&component)?)?;
        Some(running(&component, process, false))
    });
    of_users.chain(of_servers).collect()
}
