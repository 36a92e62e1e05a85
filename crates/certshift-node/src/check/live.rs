//! The checks of the running components.

use std::time::Duration;

use certshift_core::{Code, Problem, Severity};
use certshift_runtime::listing::Origin;
use certshift_runtime::probe::ProbeTarget;
use jiff::Timestamp;

use super::report::{CertificateRow, CheckReport, RenewedBy};
use crate::names::CertificateName;
use crate::observe::http::RequestError;
use crate::observe::inventory::{Inventory, StoredCertificate};
use crate::observe::live::{ApiAccess, LiveState};
use crate::observe::observation::Observation;
use crate::plan::expiry::loopback_expiry_problem;
use crate::problems::{
    BOOTSTRAP_THE_KUBELET, cannot_use_server, kubelet_down, not_running, stale_process,
};

/// Adds to a check of the files what the listeners serve and what the processes hold.
pub(super) fn check_components(
    observation: &Observation,
    live: &LiveState,
    warn_before: Option<Duration>,
    report: &mut CheckReport,
) {
    let Observation { root, inventory, now, .. } = observation;
    for access in &live.accesses {
        let problem = access_problem(inventory, live, access, &report.problems, *now);
        report.problems.extend(problem);
    }
    for handshake in &live.handshakes {
        if let (Some(problem), Some(stored)) =
            (&handshake.problem, inventory.certificate(handshake.purpose))
        {
            add_problem(report, stored, problem.clone());
        }
    }
    for (user, running) in &live.users {
        match running {
            None if user.container.is_none() => {
                let problem = kubelet_down("it is not running");
                let has_expired = inventory
                    .kubelet_client()
                    .is_some_and(|it| it.leaf().validity().is_expired(*now));
                // A worker cannot renew that certificate, and its kubelet exits without one.
                report.problems.push(if has_expired && observation.is_worker() {
                    problem.with_fix(BOOTSTRAP_THE_KUBELET)
                } else {
                    problem
                });
            }
            None => report.problems.push(not_running(user.component())),
            Some(running) => {
                if let Some(changed) = running.outdated.and_then(|name| inventory.certificate(name))
                {
                    let problem =
                        stale_process(root, user.component(), running.process.pid, &changed.source);
                    add_problem(report, changed, problem);
                }
            }
        }
    }
    if let Some(loopback) = &live.loopback {
        let row = CertificateRow::new(
            CertificateName::ApiServerLoopbackClient,
            RenewedBy::Restart,
            Origin::Endpoint(ProbeTarget::from(loopback.endpoint.clone()).into()),
            &loopback.certificate,
        );
        report.add(row, loopback_expiry_problem(loopback, warn_before, *now));
    }
}

/// Returns `None` if the request succeeded, or if one of the `known` problems explains its failure.
fn access_problem(
    inventory: &Inventory,
    live: &LiveState,
    access: &ApiAccess,
    known: &[Problem],
    now: Timestamp,
) -> Option<Problem> {
    let error = access.result.as_ref().err()?;
    let server = inventory.server_of(access.kubeconfig)?;
    let certificates =
        [inventory.client_of(access.kubeconfig), inventory.certificate(CertificateName::ApiServer)];
    let mut files =
        certificates.into_iter().flatten().map(|it| &it.source).chain([&server.ca_source]);
    let has_faulty_file = files
        .any(|file| known.iter().any(|it| it.source == *file && it.severity == Severity::Error));
    let has_faulty_port =
        live.handshake(CertificateName::ApiServer).is_some_and(|it| it.problem.is_some());
    // An expired CA is reported on the CA's own file, and not on each kubeconfig that embeds it.
    let cas = server.trusted_cas();
    let has_expired_cas = !cas.is_empty()
        && cas.iter().all(|ca| ca.validity().is_expired(now))
        && inventory.authorities.iter().any(|authority| {
            cas.iter().all(|ca| authority.certificates.contains(ca))
                && known.iter().any(|it| it.source == authority.source && it.code == Code::Expired)
        });
    if has_faulty_file || has_faulty_port || has_expired_cas {
        return None;
    }
    let problem = cannot_use_server(&server.source, &access.endpoint, error);
    // A load balancer often cannot be reached from the nodes behind it, and no program here needs it.
    let is_needed =
        live.users.iter().any(|(user, _)| user.kubeconfigs.contains(&access.kubeconfig));
    Some(if is_needed || matches!(error, RequestError::Refused(_)) {
        problem
    } else {
        problem.warning()
    })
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
