//! The `certshift` binary: arguments and printing.

mod args;
mod check;
mod doctor;
mod generate;
mod logging;
mod node;
mod output;
mod rotate;
mod status;
mod table;

use std::process::ExitCode;

use certshift_core::{Code, Problem};
use certshift_host::run::Config;
use certshift_host::{proxy, run, watch};
use certshift_operator::operator;
use clap::Parser;

use crate::args::{Cli, Command};

const ALL_IS_WELL: u8 = 0;
const PROBLEM_FOUND: u8 = 1;
const WRONG_CALL: u8 = 2;

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let log_format = command.log_format();
    log_format.inspect(|format| logging::start(*format));

    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let runtime = runtime.map_err(|error| {
        Problem::new(
            Code::ActionFailed,
            "certshift",
            format!("cannot start: {error}"),
            "raise its limits",
        )
    });
    let result = runtime.and_then(|runtime| {
        let result = runtime.block_on(dispatch(command));
        // A stuck name look-up must not hold up the exit.
        runtime.shutdown_timeout(std::time::Duration::from_millis(100));
        result
    });
    ExitCode::from(result.unwrap_or_else(|problem| {
        logging::fatal(&problem, log_format);
        if problem.code == Code::InvalidConfig { WRONG_CALL } else { PROBLEM_FOUND }
    }))
}

async fn dispatch(command: Command) -> Result<u8, Problem> {
    match command {
        Command::Run { config, dry_run, daemon } => {
            let mut config = Config::load(&config)?;
            if dry_run {
                return rotate::print_preview(&config, None);
            }
            config.admin = daemon.admin.or(config.admin);
            run::run(config).await.map(|()| ALL_IS_WELL)
        }
        Command::Proxy { settings, wait, daemon } => {
            proxy::run(*settings, daemon.admin.as_ref(), wait).await.map(|()| ALL_IS_WELL)
        }
        Command::Watch { settings, wait, daemon } => {
            watch::run(*settings, daemon.admin.as_ref(), wait).await
        }
        Command::Operator { settings, daemon } => {
            operator::run(*settings, daemon.admin.as_ref()).await.map(|()| ALL_IS_WELL)
        }
        Command::Check(args) => check::run(*args).await,
        Command::Node(args) => node::run(*args).await,
        Command::Doctor(args) => doctor::run(args).await,
        Command::Status(args) => status::run(&args).await,
        Command::Generate(what) => generate::run(&what).map(|()| ALL_IS_WELL),
        Command::Rotate(args) => rotate::run(&args).await,
    }
}

fn exit_status(problems: &[Problem]) -> u8 {
    if problems.is_empty() { ALL_IS_WELL } else { PROBLEM_FOUND }
}
