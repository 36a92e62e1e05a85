//! What certshift's commands share: durable writes, the probe, the inventory behind `check`, the
//! admin endpoint and metrics.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

pub mod admin;
mod backoff;
pub mod check;
pub mod durable;
mod endpoint;
pub mod explain;
pub mod kubeconfig;
mod lock;
mod metrics;
pub mod probe;
mod problem_log;
mod record;
mod rotation_metrics;
mod shutdown;
pub mod store;
pub mod versioned;

pub use backoff::Backoff;
pub use endpoint::Endpoint;
pub use lock::Lock;
pub use metrics::{Labels, Metrics};
pub use problem_log::ProblemLog;
pub use record::CertificateRecord;
pub use rotation_metrics::{Counters, Standing};
pub use shutdown::Shutdown;
