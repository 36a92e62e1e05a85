//! How long before its expiry a certificate is due, and the problem to report from then on.

use std::time::Duration;

use certshift_core::{Certificate, Code, Problem, Validity, duration};
use jiff::Timestamp;

use super::policy::RenewalScope;
use crate::names::{CertificateName, Component};
use crate::observe::components::LoopbackCertificate;
use crate::observe::inventory::StoredCertificate;
use crate::problems::ALLOW_API_RESTART;

const MAX_DEFAULT_RENEW_BEFORE: Duration = duration::days(90);

/// When a certificate that is in use expires, and how long before that it became due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    pub expires: Timestamp,
    pub lead_time: Duration,
}

impl Deadline {
    /// Returns the deadline of a certificate that a process holds.
    pub(super) fn within(scope: RenewalScope, validity: Validity) -> Self {
        let lead_time = match scope {
            RenewalScope::ExpiringWithin(time) | RenewalScope::FilesExpiringWithin(time)
                if time < validity.lifetime() =>
            {
                time
            }
            _ => usual_renew_before(validity),
        };
        Self { expires: validity.not_after, lead_time }
    }
}

/// Returns how long before its expiry `stored` is due, unless the user says otherwise.
pub(crate) fn default_renew_before(stored: &StoredCertificate) -> Duration {
    let validity = stored.leaf().validity();
    // The kubelet rotates a certificate with 10% to 30% of its back-dated span left. At 5%, it has
    // failed to.
    if stored.name() == CertificateName::KubeletClient {
        duration::between(validity.not_before, validity.not_after) / 20
    } else if stored.is_rotated_kubelet_server() {
        validity.lifetime() / 20
    } else {
        usual_renew_before(validity)
    }
}

/// Returns the problem of a certificate that is not valid now, or expires within `warn_before`.
/// One that is not valid yet keeps its own fix, which is about the clock.
pub(crate) fn expiry_problem(
    source: &str,
    certificate: &Certificate,
    warn_before: Duration,
    fix: &str,
    now: Timestamp,
) -> Option<Problem> {
    let problem = certificate.expiry_problem(source, warn_before, now)?;
    Some(if problem.code == Code::NotYetValid { problem } else { problem.with_fix(fix) })
}

/// Returns a problem if the loopback certificate is due. The API server generates it at each start
/// and never writes it to disk, so only a restart renews it.
pub(crate) fn loopback_expiry_problem(
    loopback: &LoopbackCertificate,
    renew_before: Option<Duration>,
    now: Timestamp,
) -> Option<Problem> {
    let LoopbackCertificate { endpoint, certificate } = loopback;
    let renew_before = renew_before.unwrap_or_else(|| usual_renew_before(certificate.validity()));
    let source = format!("{} at {endpoint}, in its memory,", Component::ApiServer);
    expiry_problem(&source, certificate, renew_before, ALLOW_API_RESTART, now)
}

pub(crate) fn usual_renew_before(validity: Validity) -> Duration {
    MAX_DEFAULT_RENEW_BEFORE.min(validity.lifetime() / 3)
}
