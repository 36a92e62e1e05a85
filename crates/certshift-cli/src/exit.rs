//! The exit status of the process.

use std::process::ExitCode;

use certshift_core::{Code, Problem};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Exit {
    Success,
    /// A problem was found, or the job failed.
    ProblemFound,
    /// The arguments or the configuration are wrong.
    WrongCall,
    /// `watch` passes on the status of the program that it supervised.
    OfChild(u8),
}

impl Exit {
    pub(crate) fn after_report<T>(problems: &[T]) -> Self {
        if problems.is_empty() { Self::Success } else { Self::ProblemFound }
    }

    pub(crate) fn after_failure(problem: &Problem) -> Self {
        if problem.code == Code::InvalidConfig { Self::WrongCall } else { Self::ProblemFound }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Success => 0,
            Exit::ProblemFound => 1,
            Exit::WrongCall => 2,
            Exit::OfChild(status) => status,
        })
    }
}
