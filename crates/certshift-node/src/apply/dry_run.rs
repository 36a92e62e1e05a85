//! Lists the restarts that a real run would make, without making them.

use certshift_core::{Problem, Severity};
use jiff::Timestamp;

use super::options::ApplyOptions;
use super::report::ChangeReport;
use crate::names::Component;
use crate::observe::components::LocalComponents;
use crate::observe::inventory::{Inventory, StoredCertificate};
use crate::observe::process::Process;
use crate::plan::change::Change;
use crate::plan::expiry::loopback_expiry_problem;
use crate::plan::restarts::{
    kubeconfig_users, kubelet_client_certificate, pending_kubelet_restart,
};
use crate::root::NodeRoot;

/// Reports the restarts that are pending already, and those that `change` would cause. The restart
/// of an API server that does not reload its certificate is not predicted.
pub(crate) async fn preview_restarts(
    root: &NodeRoot,
    inventory: &Inventory,
    change: &Change,
    options: ApplyOptions<'_>,
    report: &mut ChangeReport,
) {
    let would_change = |stored: &StoredCertificate| change.replaces(stored.name());
    if let Some(kubelet) = Process::of_kubelet()
        && (kubelet_client_certificate(inventory).is_some_and(would_change)
            || pending_kubelet_restart(root, inventory, &kubelet).is_some())
    {
        report.restarted.push(Component::Kubelet);
    }

    if let Some(loopback) = LocalComponents::new(inventory).loopback_certificate().await
        && let Some(problem) =
            loopback_expiry_problem(&loopback, change.loopback_renew_before, Timestamp::now())
    {
        if options.allow_api_restart {
            report.restarted.push(Component::ApiServer);
        } else {
            report.problems.push(Problem { severity: Severity::Error, ..problem });
        }
    }

    for user in kubeconfig_users(root, inventory) {
        if let Some(process) = Process::of_container(root, user.container)
            && (user.kubeconfigs.iter().copied().any(would_change)
                || user.pending_restart(root, &process).is_some())
        {
            report.restarted.push(user.container.component.clone());
        }
    }
    for component in &report.restarted {
        options.report_progress(&format!("would restart {component}"));
    }
}
