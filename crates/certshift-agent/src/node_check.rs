//! Checks the node as the agent reports it: what the agent is going to renew in time is no problem.

use std::time::Duration;

use certshift_core::{Code, Problem};
use certshift_node::{CertificateName, CertificateRow, CheckReport, Observation, RenewedBy};

/// Whether a certificate that is due could expire before the agent renews it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExpiryRisk {
    /// Nothing is due, or the agent only waits for its maintenance window or for the lock.
    OnTrack,
    /// The agent is blocked, an expiry is near, or the agent is set to report and not to renew.
    AtRisk,
}

/// The certificates that the agent renews count as expiring only if their renewal is at risk, and
/// then from `renew_before` on. All others keep their own warning times.
pub(crate) fn check(
    observation: &Observation,
    renew_before: Option<Duration>,
    risk: ExpiryRisk,
) -> CheckReport {
    let mut report = certshift_node::check(observation, None);
    let renewable = report.certificates.iter().filter(|row| row.renewed_by == RenewedBy::Certshift);
    let sources: Vec<_> = renewable.map(|row| row.listing.origin.to_string()).collect();
    let is_renewable_expiring =
        |problem: &Problem| problem.code == Code::Expiring && sources.contains(&problem.source);
    report.problems.retain(|problem| !is_renewable_expiring(problem));
    if risk == ExpiryRisk::AtRisk {
        let by_lead_time = certshift_node::check(observation, renew_before);
        report.problems.extend(by_lead_time.problems.into_iter().filter(is_renewable_expiring));
    }
    report
}

/// Returns the certificate or CA that expires first. Those that the kubelet renews are left out,
/// apart from its client certificate on a worker, which nothing else there could renew.
pub(crate) fn first_to_expire(report: &CheckReport) -> Option<&CertificateRow> {
    let is_worker = report.certificates.iter().all(|row| row.name != CertificateName::ApiServer);
    let counts = |row: &&CertificateRow| {
        row.renewed_by != RenewedBy::Kubelet
            || (is_worker && row.name == CertificateName::KubeletClient)
    };
    report.certificates.iter().find(counts)
}
