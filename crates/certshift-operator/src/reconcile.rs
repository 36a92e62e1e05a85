//! What the controllers' reconcile loops share.

mod error;
mod problem_reporter;
mod status_map;
mod tasks;

pub(crate) use error::{RETRY_BACKOFF, ReconcileError};
pub(crate) use problem_reporter::ProblemReporter;
pub(crate) use status_map::{StatusMap, StatusWriter};
pub(crate) use tasks::run_task_per_object;
