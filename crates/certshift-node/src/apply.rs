//! Carries out a plan: takes a backup, writes files, restarts components and verifies the result.

mod backup;
pub(crate) mod dry_run;
pub(crate) mod file_steps;
pub(crate) mod key_change;
mod live_run;
pub(crate) mod live_steps;
pub(crate) mod lock;
pub(crate) mod options;
pub(crate) mod report;
mod restart;
mod rotation_restarts;
mod verify_servers;
mod verify_user;
