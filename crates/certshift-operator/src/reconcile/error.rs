//! Why a reconcile ended early.

use std::time::Duration;

use certshift_core::Problem;
use certshift_kube::ApiError;
use certshift_runtime::Backoff;

pub(crate) const RETRY_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(200), Duration::from_secs(30));

pub(crate) enum ReconcileError {
    /// Someone else wrote first. The reconcile is retried, and nothing is reported.
    Conflict,
    Problem(Problem),
}

impl From<Problem> for ReconcileError {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

impl From<ApiError> for ReconcileError {
    fn from(error: ApiError) -> Self {
        if error.is_conflict() { Self::Conflict } else { Self::Problem(error.into()) }
    }
}

/// The pauses of a task whose reconciles fail, which grow until one succeeds.
pub(crate) struct Retries(Backoff);

impl Retries {
    /// How long to wait after `result`. `on_error` gets the problem, if there is one to report.
    pub(crate) fn wait_after(
        &mut self,
        result: Result<Duration, ReconcileError>,
        on_error: impl FnOnce(Option<Problem>),
    ) -> Duration {
        match result {
            Ok(requeue_after) => {
                *self = Self::default();
                return requeue_after;
            }
            Err(ReconcileError::Conflict) => on_error(None),
            Err(ReconcileError::Problem(problem)) => on_error(Some(problem)),
        }
        self.0.pause()
    }
}

impl Default for Retries {
    fn default() -> Self {
        Self(RETRY_BACKOFF)
    }
}
