//! What certshift's commands share: durable writes, the probe, the inventory behind `check`, the
//! admin endpoint and metrics.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

pub mod admin;
mod backoff;
pub mod durable;
mod endpoint;
pub mod explain;
pub mod kubeconfig;
pub mod listing;
mod lock;
mod metrics;
pub mod probe;
mod problem_log;
mod rotation_metrics;
mod shutdown;
pub mod versioned;

pub use backoff::Backoff;
pub use endpoint::Endpoint;
pub use lock::Lock;
pub use metrics::{Labels, Metrics};
pub use problem_log::ProblemLog;
pub use rotation_metrics::{Counters, Standing, log_transition};
pub use shutdown::Shutdown;
