//! What the controllers' reconcile loops share.

mod error;
mod fair_semaphore;
mod problem_reporter;
mod status_map;
mod task_per_object;

pub(crate) use error::{RETRY_BACKOFF, ReconcileError};
pub(crate) use fair_semaphore::{FairSemaphore, Permit};
pub(crate) use problem_reporter::ProblemReporter;
pub(crate) use status_map::{StatusMap, StatusMapEntry};
pub(crate) use task_per_object::run_task_per_object;
