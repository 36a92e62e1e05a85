//! `certshift node`: calls the chosen subcommand, and prints its result.

mod args;
mod change;
mod print;

use certshift_agent as agent;
use certshift_core::Problem;
use certshift_node::{KubeadmNode, Observation};

pub(crate) use self::args::Args;
use self::args::Command;
use self::change::Change;
use crate::exit::Exit;
use crate::output::{ReportFormat, with_terminal};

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
            let report = certshift_node::check(&Observation::of(node).await?, *warn);
            print::check_report(&report, output)?;
            Ok(Exit::after_report(&report.problems))
        }
        Command::Renew(renew) => {
            change::run(Change::Renew(renew.policy()), node, &renew.apply, output).await
        }
        Command::Extend { lifetime, apply } => {
            change::run(Change::Extend(*lifetime), node, apply, output).await
        }
        Command::Rollback { list: true, .. } => {
            print::backups(&certshift_node::list_backups(node), output)?;
            Ok(Exit::Success)
        }
        Command::Rollback { backup, only, apply, .. } => {
            change::run(Change::Rollback { backup: backup.as_deref(), only }, node, apply, output)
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
