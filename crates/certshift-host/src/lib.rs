//! certshift on one machine: `run`, `proxy` and `watch`.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

mod command;
pub mod proxy;
pub mod run;
pub mod watch;

use certshift_core::{Code, Problem};

fn invalid(
    setting: impl std::fmt::Display,
    message: impl std::fmt::Display,
    fix: impl std::fmt::Display,
) -> Problem {
    Problem::new(Code::InvalidConfig, setting, message, fix)
}
