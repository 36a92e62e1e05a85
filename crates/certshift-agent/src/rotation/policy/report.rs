//! Decides what a node reports about itself.

use certshift_core::Severity;
use certshift_node::{Journal, NodeFacts, RotationObservation, RotationPlan, check};

use crate::rotation::records::{MAX_LISTED, Report};

pub(crate) fn report_of(
    node_name: &str,
    observation: &RotationObservation,
    journal: Option<&Journal>,
    plan: Option<&RotationPlan>,
) -> Report {
    let mut report = Report {
        node: node_name.to_owned(),
        facts: NodeFacts::of(observation),
        ..Report::default()
    };
    let is_worker = observation.node.is_worker();
    if !is_worker && journal.is_none_or(|it| !it.rotation().is_active()) {
        let problems = check(&observation.node, None).problems.into_iter();
        report.errors = problems.filter(|it| it.severity == Severity::Error).take(1).collect();
    }
    if let Some(Journal { state, local }) = journal {
        report.position = Some(state.content().position());
        report.counter = if is_worker { 0 } else { state.content().counter };
        report.recipient = local.recipient.as_ref().map(|key| key.public.clone());
        report.has_keys = !local.keys.is_empty();
        report.volumes_updated = local.volumes_updated;
    }
    if let Some(plan) = plan {
        report.lagging = plan.lagging.iter().take(MAX_LISTED).cloned().collect();
        report.is_waiting = plan.is_waiting;
        report.dependants = plan.dependants.iter().take(MAX_LISTED).cloned().collect();
        report.pending_restarts = plan.pending_restarts.iter().map(ToString::to_string).collect();
    }
    report
}

/// The summary of the error that a node still reports in this step.
pub(crate) enum StepError {
    /// The last attempt ended with it.
    Latest(String),
    /// The last attempt ended without an error, perhaps before it reached the work that failed.
    Earlier(String),
}

/// Returns why the node is behind. Only the first reason is shown, so an earlier error must not
/// hide what the node waits for now. A node has an error only while `lagging` is not empty.
pub(crate) fn reasons(
    lagging: Vec<String>,
    wait: Option<String>,
    error: Option<StepError>,
) -> Vec<String> {
    let wait = wait.map(|it| format!("it waits, because {it}"));
    let mut reasons = wait.into_iter().chain(lagging);
    let first = match error {
        None => None,
        Some(StepError::Latest(error)) => Some(format!("it failed, and tries again: {error}")),
        Some(StepError::Earlier(error)) => {
            reasons.next().map(|reason| format!("{reason}; an earlier attempt failed: {error}"))
        }
    };
    first.into_iter().chain(reasons).collect()
}
