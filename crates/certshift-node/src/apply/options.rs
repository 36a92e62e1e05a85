//! The options that `renew` and `rollback` share.

use std::time::Duration;

/// How to carry out a change.
#[derive(Clone, Copy)]
pub struct ApplyOptions<'a> {
    pub dry_run: bool,
    pub allow_api_restart: bool,
    /// How long each component may take to come back.
    pub timeout: Duration,
    /// Receives each step, as a line for a person to read.
    pub on_progress: &'a dyn Fn(&str),
}

impl ApplyOptions<'_> {
    pub(crate) fn report_progress(&self, line: &str) {
        (self.on_progress)(line);
    }
}
