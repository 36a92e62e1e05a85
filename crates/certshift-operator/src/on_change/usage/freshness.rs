//! Whether a consumer that has a fingerprint has the latest content of one source.

use certshift_kube::annotations::RESTARTED_AT;
use certshift_kube::objects::PodSummary;
use jiff::Timestamp;

use super::Freshness::{self, Current, Stale, Unknown};
use crate::delivery::RequiredAction;
use crate::on_change::observe::{Input, Observation};
use crate::on_change::plan::{DeliveryState, PodEvidence};

/// A freshness with the reason for it.
pub(super) type FreshnessWithReason = (Freshness, &'static str);

pub(super) const STARTED_AFTER: &str = "started after the last write";
pub(super) const AWAITS_WINDOW: &str = "waits for its certshift.dev/window to be restarted";

/// `observation` has the inputs of one source, which was `created` then. `pods` are the consumer's.
pub(super) fn of(
    observation: &Observation,
    pods: &[&PodSummary],
    created: Option<Timestamp>,
    now: Timestamp,
) -> FreshnessWithReason {
    let (Observation { inputs, policy, .. }, state) = (observation, DeliveryState::of(observation));
    let evidence = PodEvidence::of(observation);
    let pods_lack =
        |input: &&Input| !evidence.as_ref().is_some_and(|it| it.all_have(input, &state));
    let lacking: Vec<_> = inputs.iter().filter(pods_lack).collect();
    let behind: Vec<_> = lacking.iter().filter(|input| state.is_behind(input)).collect();
    let needs = |action| lacking.iter().any(|input| input.required_action == action);
    let is_immutable = observation.sources.iter().any(|source| source.is_immutable);

    if observation.is_incomplete() {
        return (Stale, "needs a key that is missing");
    } else if inputs.iter().any(|input| state.is_replaced(input)) {
        return (Stale, "may keep the old content, because an immutable object was replaced");
    } else if is_immutable && pods.iter().any(|pod| Some(pod.created) < created) {
        return (Unknown, "has a Pod that is older than this immutable object");
    } else if lacking.is_empty() {
        return (Current, STARTED_AFTER);
    } else if behind.iter().any(|input| input.required_action == RequiredAction::CannotUpdate) {
        return (Stale, "still has the old content, which it reads only at its start");
    } else if !behind.is_empty() {
        let deadline = behind.iter().filter_map(|input| state.deadline(input)).min();
        let waits = behind.iter().all(|input| input.required_action == RequiredAction::Restart)
            && policy.as_ref().is_some_and(|policy| policy.awaits_window(deadline, now));
        let is_rolling_out =
            evidence.is_some_and(|it| behind.iter().all(|input| it.may_be_rolling_out(input)));
        return match (is_rolling_out, waits) {
            (_, true) => (Stale, AWAITS_WINDOW),
            (true, _) => (Unknown, "is in the middle of a rollout"),
            _ => (Stale, "has not been given the last change"),
        };
    } else if needs(RequiredAction::CannotUpdate) {
        return (Unknown, "reads it only at its start, and has missed no change since it opted in");
    }
    if let Some(workload) =
        observation.consumer.workload().filter(|_| needs(RequiredAction::Restart))
    {
        let stamp = workload.template_annotations().get(RESTARTED_AT);
        let is_older = |pod: &&PodSummary| {
            stamp.is_some() && !pod.is_terminating && pod.annotations.get(RESTARTED_AT) != stamp
        };
        let is_assumed = |pod: &&PodSummary| {
            !pod.is_terminating && lacking.iter().any(|input| state.is_assumed(input, pod.created))
        };
        if observation.stored.record().stamp.is_some_and(|ours| stamp != Some(&ours)) {
            return (Unknown, "had its last restart undone");
        } else if workload.awaits_promotion {
            return (Unknown, "is in the middle of a rollout that awaits promotion");
        } else if !workload.is_rolled_out {
            return (Unknown, "is in the middle of a rollout");
        } else if pods.iter().any(is_older) {
            return (Unknown, "has a Pod from before its last restart");
        } else if pods.iter().any(is_assumed) {
            return (Unknown, "has a Pod that is older than the content that was first recorded");
        }
    } else if needs(RequiredAction::Refresh) {
        return (Current, "was given every change since it opted in, and is declared to reload");
    }
    (Current, "was given every change since it opted in")
}
