//! What certshift's daemons and commands share: the admin endpoint, metrics, shutdown, durable
//! writes, the TLS probe and the HTTP client.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

pub mod admin;
mod backoff;
pub mod durable;
mod endpoint;
pub mod explain;
mod folder_lock;
mod heartbeat;
mod host_name;
pub mod http_client;
pub mod kubeconfig;
pub mod listing;
pub mod log_queue;
mod metrics;
pub mod probe;
mod problem_log;
pub mod record_file;
mod rotation;
mod shutdown;

pub use backoff::Backoff;
pub use endpoint::Endpoint;
pub use folder_lock::FolderLock;
pub use heartbeat::Heartbeat;
pub use host_name::host_name;
pub use metrics::{Labels, Metrics};
pub use problem_log::ProblemLog;
pub use rotation::{RotationCounters, RotationMetrics, log_transition};
pub use shutdown::Shutdown;
