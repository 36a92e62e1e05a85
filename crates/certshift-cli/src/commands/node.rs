//! `certshift node`: calls the chosen subcommand, and prints its result.

mod args;
mod print;

use std::io::{self, Write};

use certshift_agent as agent;
use certshift_core::Problem;
use certshift_core::text::printable;
use certshift_node::{ApplyOptions, ChangeReport, KubeadmNode};

pub(crate) use self::args::Args;
use self::args::{ApplyArgs, Command};
use crate::exit::Exit;
use crate::output::{ReportFormat, print_line, with_terminal};

pub(crate) async fn run(args: Args) -> Result<Exit, Problem> {
    let result = run_subcommand(&args.command, &args.node()?, args.output).await;
    if let (ReportFormat::Json, Err(problem)) = (args.output, &result) {
        with_terminal(|terminal| {
            terminal.json(&serde_json::json!({ "certificates": [], "problems": [problem] }))
        })?;
    }
    result
}

async fn run_subcommand(
    command: &Command,
    node: &KubeadmNode,
    output: ReportFormat,
) -> Result<Exit, Problem> {
    match command {
        Command::Check { warn } => {
            let report = certshift_node::check(node, *warn).await?;
            print::check_report(&report, output)?;
            Ok(Exit::after_report(&report.problems))
        }
        Command::Renew(renew) => {
            run_change(node, &renew.apply, output, async |options| {
                certshift_node::renew(node, renew.policy(), options).await
            })
            .await
        }
        Command::Rollback { list: true, .. } => {
            print::backups(&certshift_node::list_backups(node), output)?;
            Ok(Exit::Success)
        }
        Command::Rollback { backup, only, apply, .. } => {
            run_change(node, apply, output, async |options| {
                certshift_node::rollback(node, backup.as_deref(), only, options).await
            })
            .await
        }
        Command::Agent { flags, daemon } => {
            agent::run(flags, node, daemon.admin.as_ref()).await?;
            Ok(Exit::Success)
        }
        Command::Resume(cluster) => {
            print::resumed(agent::resume(cluster, node).await?.as_ref(), output)?;
            Ok(Exit::Success)
        }
    }
}

/// Runs a renewal or a rollback. If it may restart something, it runs under the agents' lock.
async fn run_change(
    node: &KubeadmNode,
    args: &ApplyArgs,
    output: ReportFormat,
    change: impl AsyncFnOnce(ApplyOptions<'_>) -> Result<ChangeReport, Problem>,
) -> Result<Exit, Problem> {
    // A failure to print must not stop the change. With JSON, standard output is for the report.
    let on_progress = |line: &str| match output {
        ReportFormat::Table => drop(print_line(line)),
        ReportFormat::Json => drop(writeln!(io::stderr(), "{}", printable(line))),
    };
    let ApplyArgs { dry_run, allow_api_restart, timeout } = *args;
    let change =
        change(ApplyOptions { dry_run, allow_api_restart, timeout, on_progress: &on_progress });
    let report = if dry_run || !node.is_live {
        change.await?
    } else {
        agent::with_renewal_lock(node, timeout, &on_progress, change).await?
    };
    print::change_report(&report, output)?;
    Ok(if report.has_failed() { Exit::ProblemFound } else { Exit::Success })
}
