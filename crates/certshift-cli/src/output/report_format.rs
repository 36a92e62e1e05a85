//! The choice between a table and JSON.

use std::io::{self, Write};

use certshift_core::Problem;
use certshift_core::text::printable;
use serde::Serialize;

use super::{Terminal, print_line, with_terminal};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum ReportFormat {
    Table,
    Json,
}

impl ReportFormat {
    /// A program that asked for JSON gets JSON, even when there is no report.
    pub(crate) fn or_print_problem<T>(self, result: Result<T, Problem>) -> Result<T, Problem> {
        if let (Self::Json, Err(problem)) = (self, &result) {
            with_terminal(|terminal| terminal.json(&serde_json::json!({ "problems": [problem] })))?;
        }
        result
    }

    /// Prints a line about work in progress. With JSON, standard output is for the report. A failure
    /// to print must not stop the work.
    pub(crate) fn progress(self, line: &str) {
        match self {
            Self::Table => drop(print_line(line)),
            Self::Json => drop(writeln!(io::stderr(), "{}", printable(line))),
        }
    }

    pub(crate) fn print(
        self,
        report: &impl Serialize,
        table: impl FnOnce(&mut Terminal) -> io::Result<()>,
    ) -> Result<(), Problem> {
        with_terminal(|terminal| match self {
            Self::Table => table(terminal),
            Self::Json => terminal.json(report),
        })
    }
}
