//! Decides which of the wanted writes are made now. One that has failed, or that another manager
//! keeps reverting, waits for its turn and lets the others go ahead.

use std::collections::BTreeSet;
use std::time::Duration;

use certshift_core::Problem;
use certshift_kube::Kind;

use super::inputs::Writes;
use crate::certificates::memory::Memory;
use crate::certificates::observation::Observation;
use crate::certificates::step::Step;
use crate::reconcile::Refusal;

pub(super) struct Schedule {
    pub(super) steps: Vec<Step>,
    /// Why writes wait.
    pub(super) problems: Vec<Problem>,
    /// Whether a write waits after a failure that is likely to pass by itself.
    pub(super) has_unreported_failure: bool,
    pub(super) next_attempt: Duration,
}

impl Schedule {
    pub(super) fn of(
        observation: &Observation<'_>,
        writes: Writes,
        memory: &mut Memory,
        now: Duration,
    ) -> Self {
        let mut wanted = match writes {
            Writes::First(step) => vec![step],
            Writes::InOrder(steps) => {
                let objects: BTreeSet<_> = steps.iter().map(Step::object).collect();
                memory
                    .refusals
                    .retain(|object| object.kind == Kind::Pod || objects.contains(object));
                steps
            }
        };
        let uids = observation.targets.iter().map(|target| target.field.uid.as_str()).collect();
        memory.injections.retain(&uids, now);
        // A plan is carried out only up to its first failure, so what keeps failing goes last.
        wanted.sort_by_key(|step| {
            memory.refusals.get(&step.object()).is_some_and(Refusal::is_repeated)
        });

        let mut schedule = Self {
            steps: Vec::new(),
            problems: Vec::new(),
            has_unreported_failure: false,
            next_attempt: Duration::MAX,
        };
        for step in wanted {
            let refusal = memory.refusals.get(&step.object());
            let mut not_before = refusal.map_or(Duration::ZERO, |refusal| refusal.retry_at);
            if let Step::Inject(injection) = &step {
                not_before = not_before.max(memory.injections.not_before(injection));
            }
            if now >= not_before {
                schedule.steps.push(step);
                continue;
            }
            schedule.next_attempt = schedule.next_attempt.min(not_before);
            match refusal.map(Refusal::problem) {
                Some(Some(problem)) => schedule.problems.push(problem),
                Some(None) => schedule.has_unreported_failure = true,
                None => {}
            }
        }
        schedule
    }
}
