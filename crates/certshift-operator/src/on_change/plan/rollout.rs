//! Follows a restart that certshift has begun to its end.

use std::time::{Duration, Instant};

use certshift_core::{Code, duration};
use certshift_kube::annotations::RESTARTED_AT;
use certshift_kube::objects::Workload;

use super::{Plan, Step, problems};
use crate::delivery::{RestartMethod, restart_stamp};
use crate::on_change::observe::Observation;

/// Ends the rollout in the plan's memory once it has finished, failed or stopped. That frees its slot.
pub(super) fn follow(
    plan: &mut Plan,
    observation: &Observation,
    workload: &Workload,
    timeout: Duration,
    now: Instant,
) {
    let (memory, object) = (&mut plan.memory, &observation.consumer.object);
    memory.last_problem.take_if(|it| it.code == Code::RolloutStuck && workload.is_rolled_out);
    let Some(rollout) = memory.rollout else { return };
    let elapsed = rollout.elapsed(now);
    let stuck =
        |why| Some(problems::stuck(object, &format!("has not finished its restart: {why}")));
    // Undoing a Deployment's rollout also brings back its earlier record, so memory comes first.
    let stamp = rollout.stamped.map(restart_stamp).or(observation.stored.record().stamp);
    let present = workload.template_annotations().get(RESTARTED_AT);
    if rollout.method == RestartMethod::TemplateAnnotation
        && present.is_none_or(|present| stamp.is_some_and(|stamp| stamp != *present))
    {
        memory.last_problem = Some(problems::undone(object, workload));
    } else if workload.is_rolled_out {
        let elapsed = duration::format(Duration::from_secs(elapsed.as_secs()));
        let message = format!("its restart has finished, after {elapsed}");
        plan.steps.push(Step::Event { reason: "RolledOut", message });
    } else if workload.awaits_promotion {
        let message = "its restart awaits promotion, and its old Pods stay until then".to_owned();
        plan.steps.push(Step::Event { reason: "AwaitsPromotion", message });
    } else if let Some(message) = &workload.deadline_exceeded {
        memory.last_problem = stuck(message.clone());
    } else if workload.paused_reason.is_none() {
        if elapsed < timeout {
            plan.requeue_after = Some(timeout - elapsed);
            return;
        }
        memory.last_problem = stuck(format!("it has taken over {}", duration::format(timeout)));
    }
    // Another restart goes to the back of the queue.
    (memory.rollout, memory.has_slot) = (None, false);
}
