//! Writes that have failed. Each is tried again on its own schedule, so it holds up no other write.

use std::collections::BTreeMap;
use std::time::Duration;

use certshift_core::{Code, Problem};
use certshift_kube::{ApiError, ObjectRef};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A busy API server is routine, so it is reported only after this many attempts in a row.
const ATTEMPTS_BEFORE_REPORT: u32 = 4;

#[derive(Clone, Debug)]
pub(crate) enum StepFailure {
    /// The object changed after it was read.
    Conflict,
    Refused(Problem),
}

#[derive(Clone)]
pub(crate) struct Refusal {
    failure: StepFailure,
    attempts: u32,
    pub(crate) retry_at: Duration,
}

impl StepFailure {
    /// `was_read` says whether the object existed when the write was planned.
    pub(crate) fn of(error: ApiError, was_read: bool) -> Self {
        if error.is_conflict() || (was_read && error.is_not_found()) {
            Self::Conflict
        } else {
            Self::Refused(error.into())
        }
    }
}

impl Refusal {
    fn after(earlier: Option<Self>, failure: StepFailure, now: Duration) -> Self {
        let before = earlier.map_or(0, |earlier| earlier.attempts);
        let pause = match failure {
            StepFailure::Conflict if before == 0 => Duration::ZERO,
            _ => (FIRST_PAUSE * 2u32.pow(before.min(8))).min(LONGEST_PAUSE),
        };
        Self { failure, attempts: before.saturating_add(1), retry_at: now + pause }
    }

    pub(crate) fn is_repeated(&self) -> bool {
        self.attempts > 1
    }

    /// Returns `None` for a failure that is likely to pass by itself.
    pub(crate) fn problem(&self) -> Option<Problem> {
        let StepFailure::Refused(problem) = &self.failure else { return None };
        (problem.code != Code::Unreachable || self.attempts >= ATTEMPTS_BEFORE_REPORT)
            .then(|| problem.clone())
    }
}

/// The last refusal of each object that a task writes.
#[derive(Clone, Default)]
pub(crate) struct Refusals(BTreeMap<ObjectRef, Refusal>);

impl Refusals {
    pub(crate) fn note(
        &mut self,
        object: ObjectRef,
        result: Result<(), StepFailure>,
        now: Duration,
    ) {
        let earlier = self.0.remove(&object);
        self.0.extend(result.err().map(|failure| (object, Refusal::after(earlier, failure, now))));
    }

    pub(crate) fn get(&self, object: &ObjectRef) -> Option<&Refusal> {
        self.0.get(object)
    }

    pub(crate) fn retain(&mut self, is_wanted: impl Fn(&ObjectRef) -> bool) {
        self.0.retain(|object, _| is_wanted(object));
    }

    /// When `object` may be written again, if that is later than `now`.
    pub(crate) fn retry_at(&self, object: &ObjectRef, now: Duration) -> Option<Duration> {
        self.get(object).map(|refusal| refusal.retry_at).filter(|time| *time > now)
    }

    pub(crate) fn problem(&self, object: &ObjectRef) -> Option<Problem> {
        self.get(object)?.problem()
    }
}
