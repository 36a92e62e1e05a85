//! Runs `node renew` and `node check` on this node with the agent's flags. Nothing here needs a
//! Kubernetes client.

use certshift_core::{Code, Problem, text};
use certshift_node::{
    ApplyOptions, CertificateRow, ChangeReport, CheckReport, KubeadmNode, RenewalPolicy,
    RenewalScope, RenewedBy,
};

use crate::flags::AgentFlags;

/// Whether a renewal may restart the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ApiRestartPermission {
    Allowed,
    Forbidden,
}

/// Whether a certificate that is due could expire before the agent renews it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExpiryRisk {
    /// Nothing is due, or the agent only waits for its maintenance window or for the lock.
    OnTrack,
    /// The agent is blocked, an expiry is near, or the agent is set to report and not to renew.
    AtRisk,
}

/// Returns all that a renewal would do now, including a restart of the API server.
pub(crate) async fn dry_run(
    flags: &AgentFlags,
    node: &KubeadmNode,
) -> Result<ChangeReport, Problem> {
    let options = ApplyOptions {
        dry_run: true,
        allow_api_restart: true,
        timeout: flags.timeout,
        on_progress: &|_| {},
    };
    certshift_node::renew(node, policy(flags), options).await
}

pub(crate) async fn renew(
    flags: &AgentFlags,
    node: &KubeadmNode,
    api_restart: ApiRestartPermission,
) -> Result<ChangeReport, Problem> {
    let options = ApplyOptions {
        dry_run: false,
        allow_api_restart: api_restart == ApiRestartPermission::Allowed,
        timeout: flags.timeout,
        on_progress: &|line| tracing::info!("{}", text::printable(line)),
    };
    certshift_node::renew(node, policy(flags), options).await
}

/// Checks the node. The certificates that the agent renews count as expiring only if their renewal
/// is at risk, and then from `--renew-before` on. All others keep their own warning times.
pub(crate) async fn check(
    flags: &AgentFlags,
    node: &KubeadmNode,
    risk: ExpiryRisk,
) -> Result<CheckReport, Problem> {
    let mut report = certshift_node::check(node, None).await?;
    let renewable_sources: Vec<_> =
        renewable(&report).map(|row| row.listing.origin.to_string()).collect();
    let is_renewable_expiring = |problem: &Problem| {
        problem.code == Code::Expiring && renewable_sources.contains(&problem.source)
    };
    report.problems.retain(|problem| !is_renewable_expiring(problem));
    if risk == ExpiryRisk::AtRisk {
        let files_only = KubeadmNode { is_live: false, ..node.clone() };
        let by_lead_time = certshift_node::check(&files_only, flags.renew_before).await?;
        report.problems.extend(by_lead_time.problems.into_iter().filter(is_renewable_expiring));
    }
    Ok(report)
}

/// Returns the certificates that the agent renews.
pub(crate) fn renewable(report: &CheckReport) -> impl Iterator<Item = &CertificateRow> {
    report.certificates.iter().filter(|row| row.renewed_by == RenewedBy::Certshift)
}

/// Returns the certificate or CA that expires first, leaving out those that the kubelet renews.
pub(crate) fn first_to_expire(report: &CheckReport) -> Option<&CertificateRow> {
    report.certificates.iter().find(|row| row.renewed_by != RenewedBy::Kubelet)
}

fn policy(flags: &AgentFlags) -> RenewalPolicy {
    let scope = flags.renew_before.map_or(RenewalScope::Default, RenewalScope::FilesExpiringWithin);
    RenewalPolicy { scope, lifetime: flags.lifetime }
}
