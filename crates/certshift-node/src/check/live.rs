//! The checks of the running components, which touch none of them.

use std::time::Duration;

use certshift_core::{Code, Problem};
use certshift_runtime::listing::Origin;
use certshift_runtime::probe::ProbeTarget;
use jiff::Timestamp;

use super::report::{CertificateRow, CheckReport, RenewedBy};
use crate::names::{CertificateName, Component};
use crate::observe::components::LocalComponents;
use crate::observe::inventory::{Inventory, StoredCertificate};
use crate::observe::process::Process;
use crate::plan::expiry::loopback_expiry_problem;
use crate::plan::restarts::{kubeconfig_users, pending_kubelet_restart, stale_process};
use crate::problems::{kubelet_down, not_running};
use crate::root::NodeRoot;

/// Adds to a check of the files what the listeners serve and what the processes hold.
pub(super) async fn check_components(
    root: &NodeRoot,
    inventory: &Inventory,
    warn_before: Option<Duration>,
    report: &mut CheckReport,
) {
    let components = LocalComponents::new(inventory);
    for listener in components.listeners() {
        if let Err(problem) = listener.verify().await {
            add_problem(report, listener.expected, problem);
        }
    }
    check_kubeconfig_users(root, inventory, report);
    check_kubelet(root, inventory, report);

    if let Some(loopback) = components.loopback_certificate().await {
        let problem = loopback_expiry_problem(&loopback, warn_before, Timestamp::now());
        let row = CertificateRow::new(
            CertificateName::ApiServerLoopbackClient,
            RenewedBy::Restart,
            Origin::Endpoint(ProbeTarget::from(loopback.endpoint).into()),
            &loopback.certificate,
        );
        report.add(row, problem);
    }
}

fn check_kubeconfig_users(root: &NodeRoot, inventory: &Inventory, report: &mut CheckReport) {
    for user in kubeconfig_users(root, inventory) {
        let component = &user.container.component;
        let Some(process) = Process::of_container(root, user.container) else {
            report.problems.push(not_running(component));
            continue;
        };
        if let Some(changed) = user.pending_restart(root, &process) {
            add_problem(report, changed, stale_process(root, component, &process, changed));
        }
    }
}

fn check_kubelet(root: &NodeRoot, inventory: &Inventory, report: &mut CheckReport) {
    let Some(kubelet) = Process::of_kubelet() else {
        report.problems.push(kubelet_down("it is not running"));
        return;
    };
    if let Some(changed) = pending_kubelet_restart(root, inventory, &kubelet) {
        add_problem(report, changed, stale_process(root, &Component::Kubelet, &kubelet, changed));
    }
}

/// Adds a problem that concerns `stored`. A stale certificate also gets that status in its row,
/// unless the row has a status already.
fn add_problem(report: &mut CheckReport, stored: &StoredCertificate, problem: Problem) {
    if problem.code == Code::Stale {
        for row in report.certificates.iter_mut().filter(|row| row.name == stored.name()) {
            row.listing.status.get_or_insert(Code::Stale);
        }
    }
    report.problems.push(problem);
}
