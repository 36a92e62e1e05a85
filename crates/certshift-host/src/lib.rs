//! The commands for a single machine: `run`, `proxy` and `watch`.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

mod command;
pub mod proxy;
pub mod run;
mod startup;
mod validation;
pub mod watch;

pub use startup::OnUnusableFiles;
