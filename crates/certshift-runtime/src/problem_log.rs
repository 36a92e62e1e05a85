//! Logging the problems of a long-running command.

use certshift_core::{Problem, ReportOnce};

/// Logs each problem once, however long it lasts.
#[derive(Debug, Default)]
pub struct ProblemLog(ReportOnce);

impl ProblemLog {
    /// Takes all the problems that hold now, and logs those that are new.
    pub fn log_new(&mut self, problems: &[Problem]) {
        self.0.update(problems).into_iter().for_each(certshift_files::warn);
    }
}
