//! The decision for one consumer.
//!
//! An input is *behind* if the consumer was last given other content of it, or if its Pods missed a
//! change. Inputs that need a restart are delivered together, and so are those that need a refresh.
//! A restart includes the refresh, but a restart that has to wait does not hold the refresh back.

use std::time::Duration;

use certshift_core::{Code, Problem, duration, text};
use certshift_kube::Kind;
use certshift_kube::annotations::RESTARTED_AT;
use certshift_kube::objects::Workload;
use jiff::Timestamp;

use super::change::Change;
use super::keda_nudge::{is_paused_in_keda, nudge_patch, undo_nudge_patch};
use super::{Action, DeliveryState, Memory, Need, Now, Plan, PodEvidence, Step, problems, rollout};
use crate::delivery::{
    OnChangePolicy, RequiredAction, RestartMethod, RestartRequest, restart_stamp,
};
use crate::on_change::fingerprint::Comparison;
use crate::on_change::observe::{
    ConsumerObject, Input, Observation, Pods, ScaledResource, Source, missing,
};
use crate::on_change::record::StoredAnnotations;

/// A change waits this long for the caBundles. By then the kubelet updates the volume anyway.
const MAX_INJECTION_WAIT: Duration = Duration::from_secs(60);
/// The wall clock may be corrected while a restart waits for its window.
const MAX_WINDOW_SLEEP: Duration = Duration::from_secs(3600);
/// No watch tells when KEDA is upgraded.
const KEDA_VERSION_INTERVAL: Duration = Duration::from_secs(15);

/// The operator's flags that a plan depends on.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub(crate) debounce: Duration,
    pub(crate) rollout_timeout: Duration,
}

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
                &consumer.object,
                workload,
                timing.rollout_timeout,
                now.monotonic,
            );
        }
    }
    if observation.is_incomplete() {
        plan.reason = "do nothing until its problem is mended".to_owned();
    } else if let Some(policy) = &observation.policy {
        let state = DeliveryState::of(observation);
        Planner { observation, policy, timing, now, state, plan: &mut plan }.run();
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

struct Planner<'a> {
    observation: &'a Observation,
    policy: &'a OnChangePolicy,
    timing: Timing,
    now: Now,
    /// The state as it will be stored.
    state: DeliveryState,
    plan: &'a mut Plan,
}

/// Whether the volumes are still to be refreshed, after the restart has been planned.
#[derive(PartialEq)]
enum Volumes {
    LeftToRestart,
    ToRefresh,
}

impl<'a> Planner<'a> {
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

    fn plan_nudge(&mut self, scaled: &ScaledResource) -> Option<()> {
        let Observation { consumer, keda_version, .. } = self.observation;
        if let Some(input) = self.vanished_input() {
            self.plan.problems.push(missing(&consumer.object, &input.name));
            self.explain(|| format!("not have KEDA take {} as empty", input.name));
            return None;
        }
        let change = self.behind(RequiredAction::Nudge);
        if !self.is_due(&change) {
            return Some(());
        } else if is_paused_in_keda(&scaled.metadata) {
            change.inputs.iter().for_each(|input| self.state.mark_given(input));
            self.plan.memory.updates.clear_pending();
            return Some(());
        } else if self.plan.memory.is_nudge_dropped {
            self.plan.problems.push(problems::nudge_dropped(&consumer.object));
            return Some(());
        }
        match nudge_patch(&consumer.object, scaled, *keda_version) {
            Ok(patch) => {
                let reason =
                    format!("have KEDA rebuild its scalers, because {} changed", change.names());
                self.act(Action::Nudge(patch), &change, reason);
            }
            Err(problem) => {
                self.plan.problems.push(problem);
                if consumer.object.kind == Kind::ScaledJob {
                    self.requeue(KEDA_VERSION_INTERVAL);
                }
            }
        }
        Some(())
    }

    /// An absent key that KEDA had a value for, or that has taken the place of another reference.
    fn vanished_input(&self) -> Option<&'a Input> {
        let Observation { key, stored, inputs, .. } = self.observation;
        let stored = key.parse(stored.fingerprint.as_deref()?)?;
        let present = key.fingerprint(inputs.iter().map(|input| &input.fingerprint));
        inputs.iter().filter(|input| !input.exists).find(|input| {
            match stored.compare(&input.fingerprint) {
                Comparison::Same => false,
                Comparison::Changed => true,
                Comparison::NotRecorded => stored.has_more_than(&present),
            }
        })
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
            && self.observation.template_owner_policy.is_none()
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
        }
        Some(())
    }

    fn plan_restart(&mut self, workload: &Workload) -> Option<Volumes> {
        let mut change = self.behind(RequiredAction::Restart);
        // A Rollout follows the restart of the workload whose template it runs.
        change.inputs.retain(|input| match input.at_template_owner {
            Some(Comparison::Same) => {
                self.state.mark_given(input);
                false
            }
            Some(Comparison::Changed) => false,
            Some(Comparison::NotRecorded) | None => true,
        });
        let awaited_rollout = self.plan.memory.awaited_rollout.take();
        if !self.is_due(&change) && !change.inputs.is_empty() {
            let is_held_anyway = self.window_opening(&change, &[]).is_some();
            return Some(if is_held_anyway { Volumes::ToRefresh } else { Volumes::LeftToRestart });
        }
        if !change.inputs.is_empty()
            && let Some(pods) = self.pod_evidence()?
        {
            let names = change.names();
            let have_it = |input: &mut &Input| {
                pods.all_have(input, &self.state) || pods.all_kept_present(input, &self.state)
            };
            let given: Vec<_> = change.inputs.extract_if(.., have_it).collect();
            given.iter().for_each(|input| self.state.mark_given(input));
            if change.inputs.is_empty() {
                self.explain(|| format!("not restart, because its Pods have the present {names}"));
                self.plan.memory.restarts.clear_pending();
            } else if change.inputs.iter().all(|input| pods.may_be_rolling_out(input)) {
                self.plan.memory.awaited_rollout = awaited_rollout;
                if self.awaits_rollout(workload, &change, &pods) {
                    return Some(Volumes::ToRefresh);
                }
            }
        }

        let requests = self.open_requests();
        if change.inputs.is_empty() && requests.is_empty() {
            return Some(Volumes::ToRefresh);
        }
        let changed = (!change.inputs.is_empty()).then(|| format!("{} changed", change.names()));
        let causes = changed.into_iter().chain(requests.iter().map(|(_, it)| it.reason.clone()));
        let cause = causes.collect::<Vec<_>>().join(", and ");
        let replaces_pods = workload.paused_reason.is_none();
        if let Some(opening) = self.window_opening(&change, &requests) {
            self.explain(|| format!("restart when its window opens at {opening}, because {cause}"));
            self.requeue(duration::between(self.now.wall, opening).min(MAX_WINDOW_SLEEP));
            change.inputs.iter().for_each(|input| self.state.mark_postponed(input));
            // Someone else may replace the Pods meanwhile.
            self.plan.follows_progress = true;
            return Some(Volumes::ToRefresh);
        } else if replaces_pods && !self.plan.memory.has_slot {
            self.explain(|| format!("restart when a rollout slot is free, because {cause}"));
            self.plan.needs = Some(Need::RolloutSlot);
            return Some(Volumes::ToRefresh);
        }

        for (source, request) in requests {
            self.state.mark_restarted_for(source, &request.occasion);
        }
        // The new Pods get the present content of every input.
        if replaces_pods {
            self.observation.inputs.iter().for_each(|input| self.state.mark_given(input));
            self.plan.memory.updates.clear_pending();
            self.plan.follows_progress = true;
            self.requeue(self.timing.rollout_timeout);
        }
        let note =
            workload.paused_reason.map(|why| format!("; its Pods stay for now, since {why}"));
        let reason = format!("restart, because {cause}{}", note.unwrap_or_default());
        let action = self.restart_action(workload);
        if matches!(action, Action::Restart { method: RestartMethod::TemplateAnnotation, .. }) {
            self.state.mark_stamped();
        }
        self.act(action, &change, reason);
        Some(Volumes::LeftToRestart)
    }

    /// Whether to go on waiting for a rollout that someone else began, and that may deliver `change`.
    fn awaits_rollout(
        &mut self,
        workload: &Workload,
        change: &Change<'_>,
        pods: &PodEvidence<'_>,
    ) -> bool {
        let (now, older) = (self.now.monotonic, pods.older_pod_count());
        let awaited = &mut self.plan.memory.awaited_rollout;
        awaited.take_if(|(before, _)| older < *before);
        let waited = now.saturating_duration_since(awaited.get_or_insert((older, now)).1);
        let left = self.timing.rollout_timeout.saturating_sub(waited);
        if !left.is_zero() && workload.deadline_exceeded.is_none() {
            self.requeue(left);
        } else if change.inputs.iter().all(|input| pods.is_template_newer(input)) {
            // A restart would only replace the Pods that have the change already.
            let message = format!("has not finished the rollout that delivers {}", change.names());
            self.plan.problems.push(problems::stuck(&self.observation.consumer.object, &message));
        } else {
            return false;
        }
        self.explain(|| format!("wait for its rollout, which may deliver {}", change.names()));
        self.plan.follows_progress = true;
        true
    }

    /// The restarts that the certificates' controller asks for, and that have not been made.
    fn open_requests(&self) -> Vec<(&'a Source, &'a RestartRequest)> {
        let Observation { consumer, sources, .. } = self.observation;
        let sources = sources.iter().filter(|it| self.policy.restarts_if_stale(&it.object));
        sources
            .filter_map(|it| Some((&**it, it.needs.as_ref()?.restarts.get(&consumer.object)?)))
            .filter(|(source, request)| !self.state.has_restarted_for(source, &request.occasion))
            .collect()
    }

    fn window_opening(
        &self,
        change: &Change<'_>,
        requests: &[(&Source, &RestartRequest)],
    ) -> Option<Timestamp> {
        let of_inputs = change.inputs.iter().filter_map(|input| self.state.deadline(input));
        let of_requests = requests.iter().filter_map(|(source, _)| source.needs.as_ref()?.deadline);
        self.policy.awaited_opening(of_inputs.chain(of_requests).min(), self.now.wall)
    }

    fn restart_action(&self, workload: &Workload) -> Action {
        let Observation { consumer, sources, .. } = self.observation;
        let secrets = sources.iter().filter(|source| source.object.kind == Kind::Secret);
        // Another leader's clock may have given the same stamp, which would restart nothing.
        let is_taken = workload.template_annotations().get(RESTARTED_AT)
            == Some(&restart_stamp(self.now.wall));
        Action::Restart {
            method: RestartMethod::of(consumer.object.kind, workload, self.policy),
            time: duration::after(self.now.wall, Duration::from_millis(is_taken.into())),
            replaces_pods: workload.paused_reason.is_none(),
            secrets: secrets
                .filter_map(|it| Some((it.object.clone(), it.version.clone()?)))
                .collect(),
        }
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

    fn behind(&self, required_action: RequiredAction) -> Change<'a> {
        let inputs = self.observation.inputs.iter();
        let inputs =
            inputs.filter(|it| it.required_action == required_action && self.state.is_behind(it));
        Change { inputs: inputs.collect(), required_action }
    }

    /// Whether there is a change, and it has settled. If it has not, the plan says when it will.
    fn is_due(&mut self, change: &Change<'_>) -> bool {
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
    fn pod_evidence(&mut self) -> Option<Option<PodEvidence<'a>>> {
        if matches!(self.observation.pods, Pods::NotListed) {
            self.plan.needs = Some(Need::Pods);
            return None;
        }
        Some(PodEvidence::of(self.observation))
    }

    fn act(&mut self, action: Action, change: &Change<'_>, reason: String) {
        change.inputs.iter().for_each(|input| self.state.mark_given(input));
        let (store, is_routine) = (self.state.annotations(), change.is_routine());
        self.plan.steps.push(Step::Act { action, store, is_routine });
        self.plan.reason = reason;
    }

    /// The first reason stands, unless an action follows.
    fn explain(&mut self, reason: impl FnOnce() -> String) {
        if self.plan.reason.is_empty() {
            self.plan.reason = reason();
        }
    }

    fn requeue(&mut self, after: Duration) {
        self.plan.requeue_after = Some(self.plan.requeue_after.map_or(after, |it| it.min(after)));
    }
}
