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
