//! Changes the node: takes backups, writes files, restarts components and verifies the result.

mod backup;
pub(crate) mod dry_run;
mod live_run;
pub(crate) mod lock;
pub(crate) mod options;
pub(crate) mod report;
mod restart;
pub(crate) mod restart_and_verify;
mod verify;
pub(crate) mod write;
