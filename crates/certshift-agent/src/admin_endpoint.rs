//! What the agent shows at the admin endpoint: its status, problems and metrics.

use std::sync::Mutex;

use certshift_core::Problem;
use certshift_files::lock;
use certshift_node::{CertificateName, ChangeReport, CheckReport, RenewedBy};
use certshift_runtime::Metrics;
use certshift_runtime::admin::AdminSource;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::node_check::first_to_expire;

/// Written by the reconciler, and read by the admin endpoint.
#[derive(Default)]
pub(crate) struct AgentStatus(Mutex<NodeStatusJson>);

/// The `node` field of `/status`.
#[derive(Default, Serialize)]
struct NodeStatusJson {
    certificates: Vec<CertificateExpiry>,
    earliest_expiry: Option<Timestamp>,
    last_renewal: Option<Timestamp>,
    halted: bool,
    renewals: u64,
    failed_renewals: u64,
    #[serde(skip)]
    problems: Vec<Problem>,
}

#[derive(Serialize)]
struct CertificateExpiry {
    name: CertificateName,
    renewed_by: RenewedBy,
    expires: Timestamp,
}

impl AgentStatus {
    /// Without a `check`, the certificates stay as they were last seen.
    pub(crate) fn update(
        &self,
        check: Option<&CheckReport>,
        problems: Vec<Problem>,
        last_renewal: Option<Timestamp>,
    ) {
        let mut status = lock(&self.0);
        status.problems = problems;
        status.last_renewal = last_renewal;
        let Some(check) = check else { return };
        status.earliest_expiry = first_to_expire(check).map(|row| row.listing.expires);
        status.certificates.clear();
        // A CA file may hold several certificates. Keep the first, which is the first to expire.
        for row in &check.certificates {
            if status.certificates.iter().all(|known| known.name != row.name) {
                status.certificates.push(CertificateExpiry {
                    name: row.name,
                    renewed_by: row.renewed_by,
                    expires: row.listing.expires,
                });
            }
        }
    }

    pub(crate) fn count_renewal(&self, report: &ChangeReport) {
        let mut status = lock(&self.0);
        if report.has_failed() { status.failed_renewals += 1 } else { status.renewals += 1 }
    }

    pub(crate) fn set_halted(&self, is_halted: bool) {
        lock(&self.0).halted = is_halted;
    }
}

impl AdminSource for AgentStatus {
    fn problems(&self) -> Vec<Problem> {
        lock(&self.0).problems.clone()
    }

    fn status(&self, status: &mut Map<String, Value>) {
        status.insert("node".into(), json!(*lock(&self.0)));
    }

    fn metrics(&self, metrics: &mut Metrics) {
        let status = lock(&self.0);
        for CertificateExpiry { name, renewed_by, expires } in &status.certificates {
            metrics.time(
                "certshift_node_certificate_expiry_timestamp_seconds",
                "When each certificate and CA of the node expires",
                &[("name", name), ("renewed_by", renewed_by)],
                *expires,
            );
        }
        if let Some(time) = status.earliest_expiry {
            let help = "The first expiry; on a control-plane node, the kubelet's own aside";
            metrics.time("certshift_node_earliest_expiry_timestamp_seconds", help, &[], time);
        }
        if let Some(time) = status.last_renewal {
            let help = "When the node was last renewed";
            metrics.time("certshift_node_last_renewal_timestamp_seconds", help, &[], time);
        }
        let help = "1 while a failed renewal stops all nodes";
        metrics.gauge("certshift_node_halted", help, &[], status.halted);
        for (result, count) in [("ok", status.renewals), ("failed", status.failed_renewals)] {
            let help = "Renewals since the start";
            metrics.counter("certshift_node_renewals", help, &[("result", &result)], count);
        }
    }
}
