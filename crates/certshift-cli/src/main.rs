//! The `certshift` binary: arguments and printing.

mod command_line;
mod commands;
mod exit;
mod flags;
mod logging;
mod output;
mod prompt;
mod resource_name;

use std::process::ExitCode;
use std::time::Duration;

use certshift_core::{Code, Problem};
use clap::Parser;

use crate::command_line::Cli;
use crate::exit::Exit;

fn main() -> ExitCode {
    if certshift_host::watch::run_if_guard() {
        return ExitCode::SUCCESS;
    }
    let command = Cli::try_parse().unwrap_or_else(|error| without_password(error).exit()).command;
    let log_format = command.log_format();
    if let Some(Err(error)) = log_format.map(logging::start) {
        logging::fatal(&cannot_start(&error), None);
        return Exit::ProblemFound.into();
    }

    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let result = runtime.map_err(|error| cannot_start(&error)).and_then(|runtime| {
        let result = runtime.block_on(command.run());
        // A stuck name look-up must not hold up the exit.
        runtime.shutdown_timeout(Duration::from_millis(100));
        result
    });
    let exit = result.unwrap_or_else(|problem| {
        logging::fatal(&problem, log_format);
        Exit::after_failure(&problem)
    });
    certshift_runtime::log_queue::flush();
    exit.into()
}

fn cannot_start(error: &std::io::Error) -> Problem {
    let message = format!("cannot start: {error}");
    Problem::new(Code::ActionFailed, "certshift", message, "raise its limits")
}

/// clap quotes the value that it refuses, and a URL may hold a password.
fn without_password(mut error: clap::Error) -> clap::Error {
    use clap::error::{ContextKind, ContextValue};
    if let Some(ContextValue::String(value)) = error.get(ContextKind::InvalidValue)
        && let Some((scheme, _)) = value.split_once("://")
    {
        let shown = format!("{scheme}://…");
        error.insert(ContextKind::InvalidValue, ContextValue::String(shown));
    }
    error
}
