//! What the controllers' reconcile loops share.

mod dry_run_log;
mod error;
mod fair_semaphore;
mod problem_reporter;
mod reads;
mod refusals;
mod soak_clock;
mod status_map;
mod task_per_object;

pub(crate) use dry_run_log::DryRunLog;
pub(crate) use error::{RETRY_BACKOFF, ReconcileError, Retries};
pub(crate) use fair_semaphore::{FairSemaphore, Permit};
pub(crate) use problem_reporter::ProblemReporter;
pub(crate) use reads::{ReadFrom, gap_of};
pub(crate) use refusals::{Refusal, Refusals, StepFailure};
pub(crate) use soak_clock::SoakClock;
pub(crate) use status_map::{StatusMap, StatusMapEntry};
pub(crate) use task_per_object::run_task_per_object;
