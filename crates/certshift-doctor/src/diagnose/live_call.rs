//! The `real-call` hop: whether the API server's own call to the webhook succeeded.

use super::aggregated_api;
use super::counters::failing_open;
use super::outcome::{HopFailure, HopOutcome};
use crate::observe::{
    CallCounts, CallCountsResult, ConvertingList, DryRun, LiveCall, Observation, Operation,
    RequestError,
};
use crate::webhook::Webhook;

/// The report quotes this much of a refusal that does not concern the webhook.
const MAX_UNRELATED_ERROR_CHARS: usize = 200;

pub(super) fn check(
    webhook: &Webhook,
    observation: &Observation,
    counts: Option<&CallCountsResult>,
) -> HopOutcome {
    match &observation.live_call {
        LiveCall::NoSample => HopOutcome::not_checked(
            "no object was found that it would be asked about; try --dry-run-file",
        ),
        LiveCall::DryRun(dry_run) => check_dry_run(webhook, dry_run, counts),
        LiveCall::AggregatedApi(calls) => {
            aggregated_api::check(webhook, &observation.endpoints, calls)
        }
        LiveCall::NothingToConvert => {
            HopOutcome::not_checked("only the stored version is served, so nothing is converted")
        }
        LiveCall::ConvertingList(list) => check_conversion(list),
    }
}

fn check_dry_run(
    webhook: &Webhook,
    dry_run: &DryRun,
    counts: Option<&CallCountsResult>,
) -> HopOutcome {
    let DryRun { resource, namespace, operation, result } = dry_run;
    let request = match namespace.as_str() {
        "" => format!("a dry run of a {}", resource.kind),
        namespace => format!("a dry run of a {} in {namespace}", resource.kind),
    };
    let (status, message) = match result {
        Ok(()) => return check_by_counts(&request, counts),
        Err(RequestError::Rejected { status, message }) => (*status, message),
        Err(RequestError::NoResponse(error)) => {
            return HopOutcome::NotChecked(format!("{request} ended early: {error}"));
        }
    };
    let name = webhook.name();
    if webhook.has_duplicate_name && !message.contains(&webhook.url()) {
        // The error may be about the other webhook of this name.
        check_by_counts(&request, counts)
    } else if message.contains(&format!("admission webhook {name:?} denied the request")) {
        HopOutcome::Passed(format!("it answered {request}, with a refusal"))
    } else if message.contains(&format!("failed calling webhook {name:?}")) {
        HopFailure::of_live_call(&format!("fails {request}"), message).into()
    } else if status == 403 && message.contains(" cannot ") {
        let verb = match operation {
            Operation::Create => "create",
            Operation::Update => "patch",
        };
        let plural = &resource.plural;
        HopOutcome::NotChecked(format!("not allowed: grant {verb} on {plural} for {request}"))
    } else {
        let refusal: String = message.chars().take(MAX_UNRELATED_ERROR_CHARS).collect();
        check_by_counts(&format!("{request}, which something else then refused: {refusal}"), counts)
    }
}

/// A request that the webhook did not stop may never have reached it, or the call may have failed
/// open. Only the API server's counts tell. `request` describes the dry run.
fn check_by_counts(request: &str, counts: Option<&CallCountsResult>) -> HopOutcome {
    let Some(CallCountsResult::Counted { during_run: Some(during_run), .. }) = counts else {
        return HopOutcome::NotChecked(format!(
            "without the counters, nothing shows that it was called during {request}"
        ));
    };
    match during_run {
        CallCounts { failed_open: 1.., .. } => {
            failing_open(format!("failed during {request}, which went through unchecked")).into()
        }
        CallCounts { calls: 1.., failed_closed: 0, .. } => {
            HopOutcome::Passed(format!("the API server called it during {request}"))
        }
        _ => HopOutcome::NotChecked(format!(
            "it was not seen to answer during {request}; try --dry-run-file"
        )),
    }
}

fn check_conversion(list: &ConvertingList) -> HopOutcome {
    let ConvertingList { group, plural, version, has_items } = list;
    match has_items {
        Ok(true) => HopOutcome::Passed(format!("the API server lists {plural} as {version}")),
        Ok(false) => HopOutcome::NotChecked(format!("there are no {plural} to convert")),
        Err(RequestError::Rejected { status: 403, .. }) => {
            HopOutcome::NotChecked(format!("not allowed: grant list on {plural}.{group}"))
        }
        Err(RequestError::Rejected { message, .. }) if message.contains("conversion webhook") => {
            HopFailure::of_live_call(&format!("fails a list of {plural} as {version}"), message)
                .into()
        }
        Err(RequestError::Rejected { message, .. }) => {
            HopOutcome::NotChecked(format!("a list of {plural} ended in: {message}"))
        }
        Err(RequestError::NoResponse(error)) => {
            HopOutcome::NotChecked(format!("a list of {plural} ended early: {error}"))
        }
    }
}
