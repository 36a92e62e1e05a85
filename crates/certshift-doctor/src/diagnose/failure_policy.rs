//! Whether a webhook with `failurePolicy: Ignore` could be set to `Fail`.

use certshift_core::{Code, Severity};

use super::finding::Finding;
use super::outcome::HopFailure;
use crate::report::{FailurePolicyAdvice, Hop, HopName, HopState, Safety};
use crate::webhook::Webhook;

/// `deadlock` is the self-deadlock that `Fail` would cause, if any.
pub(super) fn advise(
    webhook: &Webhook,
    hops: &[Hop],
    findings: &[Finding],
    deadlock: Option<&HopFailure>,
    backend_count: usize,
) -> FailurePolicyAdvice {
    let advice = |fail_is, reason| FailurePolicyAdvice { fail_is, reason };
    if let Some(found) = findings.iter().find(|found| breaks_calls(&found.failure)) {
        return advice(Safety::NotSafe, format!("it {}", found.message()));
    }
    if let Some(HopFailure { message, fix, .. }) = deadlock {
        if webhook.has_match_conditions() {
            let reason = format!(
                "unless its matchConditions, which were not evaluated, say otherwise, it {message}"
            );
            return advice(Safety::Unknown, reason);
        }
        return advice(Safety::NotSafe, format!("it {message}. First: {fix}"));
    }
    if let Some(warning) = findings.first() {
        return advice(Safety::Unknown, format!("it {}", warning.message()));
    }
    if let Some(hop) = missing_proof(hops) {
        return advice(Safety::Unknown, format!("{} was not checked: {}", hop.name, hop.detail));
    }
    let reason = match backend_count {
        1 => "a real call passed; but with one replica, requests fail whenever it restarts".into(),
        count => format!("a real call passed, and all {count} endpoints are reached and trusted"),
    };
    advice(Safety::Safe, reason)
}

/// Whether the failure makes calls fail, now or soon.
fn breaks_calls(failure: &HopFailure) -> bool {
    failure.severity == Severity::Error || failure.code == Code::Expiring
}

/// The first hop that must pass for `Fail` to be safe, and has not.
fn missing_proof(hops: &[Hop]) -> Option<&Hop> {
    let first_not_passed = |names: &[HopName]| {
        hops.iter().find(|hop| names.contains(&hop.name) && hop.state != HopState::Passed)
    };
    if let Some(live_call) = first_not_passed(&[HopName::LiveCall]) {
        return Some(live_call);
    }
    // The live call reached only one backend, perhaps on a connection that was already open.
    first_not_passed(&[HopName::Endpoints, HopName::Connection, HopName::Tls])
}
