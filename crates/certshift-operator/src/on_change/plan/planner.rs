//! The decision for one consumer.
//!
//! An input is *behind* if the consumer was last given other content of it, or if its Pods missed a
//! change. Inputs that need a restart are delivered together, and so are those that need a refresh.
//! A restart includes the refresh, but a restart that has to wait does not hold the refresh back.

use std::time::Duration;

use certshift_core::{Code, Problem, text};
use certshift_kube::objects::Workload;

use super::draft::{Draft, Timing};
use super::keda_nudge::undo_nudge_patch;
use super::restart::Volumes;
use super::{Action, DeliveryState, Memory, Now, Plan, PodEvidence, Step, problems, rollout};
use crate::delivery::RequiredAction;
use crate::on_change::observe::{ConsumerObject, Input, Observation, Pods};
use crate::on_change::record::StoredAnnotations;

const INSTALL_TIME: Duration = Duration::from_secs(10);

pub(crate) fn plan(observation: &Observation, memory: &Memory, timing: Timing, now: Now) -> Plan {
    let consumer = &observation.consumer;
    let mut plan =
        Plan { memory: memory.clone(), problems: observation.problems.clone(), ..Plan::default() };
    match &consumer.content {
        ConsumerObject::Keda(scaled) => {
            if let Some(patch) = undo_nudge_patch(scaled) {
                plan.reason = "take back a nudge that was interrupted".to_owned();
                plan.steps.push(Step::UndoNudge(patch));
                return plan;
            }
        }
        ConsumerObject::Workload(workload) => {
            rollout::follow(
                &mut plan,
                observation,
                workload,
                timing.rollout_timeout,
                now.monotonic,
            );
        }
    }
    wait_for_install(&mut plan, observation, now);
    if observation.is_incomplete() {
        plan.reason = "do nothing until its problem is mended".to_owned();
    } else if let Some(policy) = &observation.policy {
        let state = DeliveryState::of(observation);
        Draft { observation, policy, timing, now, state, plan: &mut plan }.run();
    } else {
        // Otherwise opting in again would act on all that changed in between.
        plan.reason = "remove its fingerprint, because it has opted out".to_owned();
        plan.memory = Memory::default();
        let none = StoredAnnotations::default();
        plan.steps.extend((observation.stored != none).then_some(Step::Store(none)));
    }
    let Memory { rollout, last_problem, .. } = &plan.memory;
    plan.follows_progress |=
        rollout.is_some() || last_problem.as_ref().is_some_and(|it| it.code == Code::RolloutStuck);
    plan
}

/// An install creates its objects one by one, so a new consumer's sources may still be on their way.
fn wait_for_install(plan: &mut Plan, observation: &Observation, now: Now) {
    let is_missing = |problem: &Problem| problem.code == Code::MissingReference;
    if observation.stored != StoredAnnotations::default() || !plan.problems.iter().any(is_missing) {
        plan.memory.incomplete_since = None;
        return;
    }
    let since = *plan.memory.incomplete_since.get_or_insert(now.monotonic);
    let left = INSTALL_TIME.saturating_sub(now.monotonic.saturating_duration_since(since));
    if !left.is_zero() {
        plan.problems.retain(|problem| !is_missing(problem));
        plan.requeue_after = Some(plan.requeue_after.map_or(left, |it| it.min(left)));
    }
}

impl Draft<'_> {
    fn run(mut self) {
        let decided = match &self.observation.consumer.content {
            ConsumerObject::Keda(scaled) => self.plan_nudge(scaled),
            ConsumerObject::Workload(workload) => self.plan_workload(workload),
        };
        // `None` means that nothing may be stored yet.
        if decided.is_none() {
            return;
        }
        let store = self.state.annotations();
        let acts = self.plan.steps.iter().any(|step| matches!(step, Step::Act { .. }));
        if !acts && store != self.observation.stored {
            self.explain(|| "record the content that it has".to_owned());
            self.plan.steps.push(Step::Store(store));
        }
    }

    fn plan_workload(&mut self, workload: &Workload) -> Option<()> {
        self.settle_undeliverable()?;
        if self.plan_restart(workload)? == Volumes::ToRefresh {
            self.plan_refresh()?;
        }
        let (Observation { consumer, inputs, .. }, state) = (self.observation, &self.state);
        let replaced = inputs.iter().find(|input| state.is_replaced(input));
        let cannot_update = |input: &&Input| input.required_action == RequiredAction::CannotUpdate;
        let missed = inputs.iter().filter(cannot_update).find(|input| state.has_missed(input));
        let problem = replaced
            .map(|input| problems::replaced(&consumer.object, input))
            .or_else(|| missed.map(|input| problems::missed(&consumer.object, input, self.policy)));
        // The status changes when Pods are replaced, which may end the problem.
        self.plan.follows_progress |= problem.is_some();
        self.plan.problems.extend(problem);

        let restarts_itself = |input: &Input| {
            input.required_action == RequiredAction::Restart && input.at_template_owner.is_none()
        };
        if let Some((owner, _)) = &consumer.template_owner
            && workload.pods.wanted == 1
            && inputs.iter().any(restarts_itself)
        {
            self.plan.problems.push(problems::no_surge(&consumer.object, owner));
        }
        Some(())
    }

    /// Records the changes that no action can deliver, and clears those that the Pods have by now.
    fn settle_undeliverable(&mut self) -> Option<()> {
        for input in &self.observation.inputs {
            let is_missed = input.required_action == RequiredAction::CannotUpdate
                && self.state.is_behind(input);
            let is_replaced = self.state.is_replaced(input);
            if !is_missed && !is_replaced {
                continue;
            }
            let (pods, state) = (self.pod_evidence()?, &mut self.state);
            let have_it = |pods: &PodEvidence<'_>| {
                pods.all_have(input, state)
                    || pods.all_kept_present(input, state)
                    || pods.is_scaled_to_zero()
            };
            if is_replaced && pods.as_ref().is_some_and(|pods| pods.is_unused(input)) {
                state.forget_copies(input);
            } else if is_missed && !pods.as_ref().is_some_and(have_it) {
                state.mark_missed(input);
            } else if input.required_action != RequiredAction::Restart {
                state.mark_given(input);
            }
            // No watch tells when the last Pod that uses the source has gone.
            let is_at_zero =
                self.observation.consumer.workload().is_some_and(|it| it.pods.wanted == 0);
            if is_at_zero && self.state.is_replaced(input) {
                let is_soon = pods.is_some_and(|pods| pods.has_terminating_pod());
                self.requeue(Duration::from_secs(if is_soon { 1 } else { 60 }));
            }
        }
        Some(())
    }

    fn plan_refresh(&mut self) -> Option<()> {
        let change = self.behind(RequiredAction::Refresh);
        if !self.is_due(&change) {
            return Some(());
        }
        self.pod_evidence()?;
        let listed = match &self.observation.pods {
            Pods::Listed(pods) => pods.as_slice(),
            // The kubelet updates the volumes at its next sync all the same.
            Pods::Unknown(problem) => {
                self.plan.problems.extend(problem.clone().map(Problem::warning));
                &[]
            }
            Pods::NotListed => &[],
        };
        let pods = listed.iter().filter(|pod| {
            pod.is_selected && change.sources().any(|source| pod.sources.contains(&source.object))
        });
        let pods: Vec<_> = pods.map(|pod| pod.object.clone()).collect();
        let count = text::count(pods.len(), "Pod");
        let reason = format!("update the volumes of {count}, because {} changed", change.names());
        self.act(Action::Refresh { pods, time: self.now.wall }, &change, reason);
        Some(())
    }
}
