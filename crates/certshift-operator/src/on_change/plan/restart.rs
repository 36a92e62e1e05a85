//! Decides whether a workload is restarted now, later, or not at all.

use std::time::Duration;

use certshift_core::duration;
use certshift_kube::annotations::RESTARTED_AT;
use certshift_kube::objects::Workload;
use jiff::Timestamp;

use super::change::Change;
use super::draft::Draft;
use super::{Action, Need, PodEvidence, problems};
use crate::delivery::{RequiredAction, RestartMethod, RestartRequest, restart_stamp};
use crate::on_change::fingerprint::Comparison;
use crate::on_change::observe::{Input, Observation, Source};

/// The wall clock may be corrected while a restart waits for its window.
const MAX_WINDOW_SLEEP: Duration = Duration::from_secs(3600);

/// Whether the volumes are still to be refreshed, after the restart has been planned.
#[derive(PartialEq)]
pub(super) enum Volumes {
    LeftToRestart,
    ToRefresh,
}

impl<'a> Draft<'a> {
    pub(super) fn plan_restart(&mut self, workload: &Workload) -> Option<Volumes> {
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
            // The quiet time alone is too short to be worth a write, unless Pods are starting.
            let is_slowed =
                !self.policy.delay.is_zero() || self.plan.memory.restarts.is_backing_off();
            if is_slowed || workload.is_replacing_pods() {
                self.postpone(&change);
            }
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
                    self.postpone(&change);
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
            self.postpone(&change);
            // Someone else may replace the Pods meanwhile.
            self.plan.follows_progress = true;
            return Some(Volumes::ToRefresh);
        } else if replaces_pods && !self.plan.memory.has_slot {
            self.explain(|| format!("restart when a rollout slot is free, because {cause}"));
            self.plan.needs = Some(Need::RolloutSlot);
            self.postpone(&change);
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
        if let Action::Restart { method: RestartMethod::TemplateAnnotation, time, .. } = action {
            self.state.mark_stamped(restart_stamp(time));
        }
        self.act(action, &change, reason);
        Some(Volumes::LeftToRestart)
    }

    fn postpone(&mut self, change: &Change<'_>) {
        change.inputs.iter().for_each(|input| self.state.mark_postponed(input));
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
        if workload.awaits_promotion {
            *awaited = None;
        } else if !left.is_zero() && workload.deadline_exceeded.is_none() {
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
        // Another leader's clock may have given the same stamp, which would restart nothing.
        let is_taken = workload.template_annotations().get(RESTARTED_AT)
            == Some(&restart_stamp(self.now.wall));
        Action::Restart {
            method: RestartMethod::of(consumer.object.kind, workload, self.policy),
            time: duration::after(self.now.wall, Duration::from_millis(is_taken.into())),
            replaces_pods: workload.paused_reason.is_none(),
            sources: sources
                .iter()
                .filter_map(|it| Some((it.object.clone(), it.version.clone()?)))
                .collect(),
        }
    }
}
