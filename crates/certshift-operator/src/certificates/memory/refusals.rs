//! Writes that have failed. Each is tried again on its own schedule, so it holds up no other write.

use std::time::Duration;

use certshift_core::{Code, Problem};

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

impl Refusal {
    pub(super) fn after(earlier: Option<Self>, failure: StepFailure, now: Duration) -> Self {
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
