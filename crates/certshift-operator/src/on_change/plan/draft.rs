//! A plan while it is being made, with what the decisions for restarts, refreshes and nudges share.

use std::time::Duration;

use super::change::Change;
use super::{Action, DeliveryState, Need, Now, Plan, PodEvidence, Step, problems};
use crate::delivery::{OnChangePolicy, RequiredAction};
use crate::on_change::observe::{Input, Observation, Pods};

/// A change waits this long for the caBundles. By then the kubelet updates the volume anyway.
const MAX_INJECTION_WAIT: Duration = Duration::from_secs(60);

/// The operator's flags that a plan depends on.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub(crate) debounce: Duration,
    pub(crate) rollout_timeout: Duration,
}

pub(super) struct Draft<'a> {
    pub(super) observation: &'a Observation,
    pub(super) policy: &'a OnChangePolicy,
    pub(super) timing: Timing,
    pub(super) now: Now,
    /// The state as it will be stored.
    pub(super) state: DeliveryState,
    pub(super) plan: &'a mut Plan,
}

impl<'a> Draft<'a> {
    pub(super) fn behind(&self, required_action: RequiredAction) -> Change<'a> {
        let inputs = self.observation.inputs.iter();
        let inputs =
            inputs.filter(|it| it.required_action == required_action && self.state.is_behind(it));
        Change { inputs: inputs.collect(), required_action }
    }

    /// Whether there is a change, and it has settled. If it has not, the plan says when it will.
    pub(super) fn is_due(&mut self, change: &Change<'_>) -> bool {
        let (now, delay) = (self.now.monotonic, self.policy.delay);
        let debouncer = match change.required_action {
            RequiredAction::Restart => &mut self.plan.memory.restarts,
            _ => &mut self.plan.memory.updates,
        };
        if change.inputs.is_empty() {
            debouncer.clear_pending();
            return false;
        }
        let quiet = change.quiet_time(self.timing.debounce) + delay;
        let slowed_as = (!change.is_routine()).then_some(change.required_action);
        let mut left = debouncer.time_left(&change.content_hash(), slowed_as, quiet, now);
        if !left.is_zero() && slowed_as.is_some() && debouncer.is_backing_off() {
            let consumer = &self.observation.consumer.object;
            self.plan.problems.push(problems::flapping(consumer, &change.names()));
        }
        // Hurrying Pods to a leaf that a caBundle does not trust yet would bring an outage forward.
        // A restart gives them every source, whichever one it is for.
        let is_untrusted = |input: &Input| {
            let is_included = change.required_action == RequiredAction::Restart
                || change.required_action == input.required_action;
            let source =
                input.source.as_ref().filter(|_| is_included && self.state.is_behind(input));
            source.is_some_and(|source| {
                source
                    .needs
                    .as_ref()
                    .is_some_and(|it| !it.deliverable.allows(source.version.as_deref()))
            })
        };
        if left.is_zero() && self.observation.inputs.iter().any(is_untrusted) {
            left = (delay + MAX_INJECTION_WAIT).saturating_sub(debouncer.pending_for(now));
        }
        if !left.is_zero() {
            self.explain(|| format!("wait before it delivers {}", change.names()));
            self.requeue(left);
        }
        left.is_zero()
    }

    /// The outer `None` means that the plan ends here, until the Pods have been listed.
    pub(super) fn pod_evidence(&mut self) -> Option<Option<PodEvidence<'a>>> {
        if matches!(self.observation.pods, Pods::NotListed) {
            self.plan.needs = Some(Need::Pods);
            return None;
        }
        Some(PodEvidence::of(self.observation))
    }

    pub(super) fn act(&mut self, action: Action, change: &Change<'_>, reason: String) {
        change.inputs.iter().for_each(|input| self.state.mark_given(input));
        let (store, is_routine) = (self.state.annotations(), change.is_routine());
        self.plan.steps.push(Step::Act { action, store, is_routine });
        self.plan.reason = reason;
    }

    /// The first reason stands, unless an action follows.
    pub(super) fn explain(&mut self, reason: impl FnOnce() -> String) {
        if self.plan.reason.is_empty() {
            self.plan.reason = reason();
        }
    }

    pub(super) fn requeue(&mut self, after: Duration) {
        self.plan.requeue_after = Some(self.plan.requeue_after.map_or(after, |it| it.min(after)));
    }
}
