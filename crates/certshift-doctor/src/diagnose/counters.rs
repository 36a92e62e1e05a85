//! The `counters` hop: the failures that the API server counted before doctor ran.

use certshift_core::Code;

use super::outcome::{HopFailure, HopOutcome};
use crate::observe::{CallCounts, CallCountsResult, MetricsError};
use crate::webhook::{FailurePolicy, Webhook};

pub(super) fn check(webhook: &Webhook, counts: &CallCountsResult) -> HopOutcome {
    match counts {
        CallCountsResult::Counted { earlier, .. } => check_earlier_calls(webhook, *earlier),
        CallCountsResult::Ambiguous => HopOutcome::not_checked(
            "another configuration has a webhook of this name, and they are counted as one",
        ),
        CallCountsResult::Unreadable(MetricsError::Forbidden) => {
            HopOutcome::not_checked("not allowed: grant get on the non-resource URL /metrics")
        }
        CallCountsResult::Unreadable(MetricsError::UnexpectedStatus(status)) => {
            HopOutcome::NotChecked(format!("the API server answers {status} at /metrics"))
        }
        CallCountsResult::Unreadable(MetricsError::NoResponse(error)) => {
            HopOutcome::not_checked(error)
        }
    }
}

/// The failure of a webhook whose failed calls are hidden by `failurePolicy: Ignore`.
pub(super) fn failing_open(message: String) -> HopFailure {
    let fix = "see why in the API server's log: kubectl -n kube-system logs -l component=kube-apiserver --tail=-1 | grep 'failing open'";
    HopFailure::new(Code::FailingOpen, message, fix)
        .with_api_server_error("none: failurePolicy: Ignore hides it")
}

fn check_earlier_calls(webhook: &Webhook, counts: CallCounts) -> HopOutcome {
    let CallCounts { calls, failed_open, failed_closed } = counts;
    let since = "since this API server started";
    if failed_open == 0 && failed_closed == 0 {
        HopOutcome::Passed(format!("0 of {calls} calls failed {since}"))
    } else if failed_open == 0 {
        HopOutcome::Passed(format!(
            "none failed open; {failed_closed} of {calls} calls failed {since}, and their requests were refused"
        ))
    } else if webhook.failure_policy() == Some(FailurePolicy::Fail) {
        HopOutcome::Passed(format!(
            "{failed_open} of {calls} calls failed open {since}, before it was set to Fail"
        ))
    } else {
        let message =
            format!("has let {failed_open} of {calls} requests through unchecked {since}");
        failing_open(message).warning().into()
    }
}
