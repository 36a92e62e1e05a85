//! `certshift node`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use certshift_agent as agent;
use certshift_core::text::{count, printable};
use certshift_core::{Code, Problem, duration};
use certshift_kube::legacy::Access;
use certshift_node::{Conduct, Due, Listed, Node, Outcome, Report, Root};

use crate::exit::Exit;
use crate::flags::DaemonFlags;
use crate::logging::LogFormat;
use crate::output::table::{self, Fit, plain};
use crate::output::{ReportFormat, expiry};
use crate::output::{Terminal, print_line, with_terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,

    /// Work on a mounted or copied file tree, and touch no process and no socket
    #[arg(long, value_name = "DIR", global = true)]
    root: Option<PathBuf>,

    /// With --root: the tree is this machine's own, so its processes count too
    #[arg(long, requires = "root", global = true)]
    live: bool,

    /// Where backups are kept [default: /var/lib/certshift/backups, below --root]
    #[arg(long, value_name = "DIR", global = true)]
    backup_dir: Option<PathBuf>,

    /// Format of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "table", global = true)]
    output: ReportFormat,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the node's certificates, and the processes that hold older ones
    Check {
        /// Warn this long before an expiry [default: when renew would renew it]
        #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
        warn: Option<Duration>,
    },
    /// Renew what is due with the API up, and restart what cannot reload
    Renew {
        /// Renew what has less than this left [default: 90d, or a third of its life if that is less]
        #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
        renew_before: Option<Duration>,

        /// Renew everything, except what the kubelet rotates itself
        #[arg(long, conflicts_with = "renew_before")]
        all: bool,

        /// Of the new certificates, which never outlive their CA
        #[arg(long, value_name = "DURATION", value_parser = parse_lifetime, default_value = "1y")]
        lifetime: Duration,

        #[command(flatten)]
        manner: Manner,
    },
    /// Restore a backup in the same careful way
    Rollback {
        /// Which one [default: the one from before the last renewal]
        backup: Option<String>,

        /// Restore only this certificate, such as apiserver or admin.conf
        #[arg(long, value_name = "NAME")]
        only: Vec<String>,

        /// List the backups and change nothing
        #[arg(long, conflicts_with_all = ["backup", "only"])]
        list: bool,

        #[command(flatten)]
        manner: Manner,
    },
    /// Stay up, and renew this node whenever it is due and it is its turn
    Agent {
        #[command(flatten)]
        settings: agent::Settings,
        #[command(flatten)]
        daemon: DaemonFlags,
    },
    /// Let the agents go on after a renewal has failed on some node
    Resume(Access),
}

impl Args {
    pub(crate) fn log_format(&self) -> Option<LogFormat> {
        if let Command::Agent { daemon, .. } = &self.command {
            Some(daemon.log_format)
        } else {
            None
        }
    }
}

#[derive(clap::Args)]
struct Manner {
    /// Print the steps and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Restart the API server if it must be: for its loopback certificate, or if it does not reload
    #[arg(long)]
    allow_api_restart: bool,

    /// Time for each component to come back; the kubelet's back-off can take 5m
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "6m")]
    timeout: Duration,
}

pub(crate) async fn run(args: Args) -> Result<Exit, Problem> {
    let root = args.root.clone().unwrap_or_else(|| "/".into());
    if root.as_os_str().is_empty() {
        return Err(Problem::new(Code::InvalidConfig, "--root", "is empty", "name a folder"));
    }
    let node = Node {
        root: Root::new(root),
        is_live: args.root.is_none() || args.live,
        backup_dir: args.backup_dir.clone(),
    };
    let result = dispatch(&args, &node).await;
    if let (ReportFormat::Json, Err(problem)) = (args.output, &result) {
        with_terminal(|terminal| {
            terminal.json(&serde_json::json!({ "certificates": [], "problems": [problem] }))
        })?;
    }
    result
}

async fn dispatch(args: &Args, node: &Node) -> Result<Exit, Problem> {
    // The work goes on whether or not anyone reads this. With JSON, standard output is the report's.
    let progress = |line: &str| match args.output {
        ReportFormat::Table => drop(print_line(line)),
        ReportFormat::Json => drop(writeln!(io::stderr(), "{}", printable(line))),
    };
    let conduct = |manner: &Manner| Conduct {
        dry_run: manner.dry_run,
        allow_api_restart: manner.allow_api_restart,
        timeout: manner.timeout,
        say: &progress,
    };
    let outcome = match &args.command {
        Command::Agent { settings, daemon } => {
            return agent::run(settings.clone(), node.clone(), daemon.admin.as_ref())
                .await
                .map(|()| Exit::Success);
        }
        Command::Resume(access) => return resume(access, node, args.output).await,
        Command::Check { warn } => {
            let report = certshift_node::check(node, *warn).await?;
            args.output.print(&report, |terminal| print_report(terminal, &report))?;
            return Ok(Exit::after_report(&report.problems));
        }
        Command::Rollback { list: true, .. } => return list_backups(node, args.output),
        Command::Rollback { backup, only, manner, .. } => {
            in_turn(
                node,
                manner,
                &progress,
                certshift_node::rollback(node, backup.as_deref(), only, conduct(manner)),
            )
            .await?
        }
        Command::Renew { renew_before, all, lifetime, manner } => {
            let due =
                if *all { Due::All } else { renew_before.map_or(Due::ByDefault, Due::Within) };
            in_turn(
                node,
                manner,
                &progress,
                certshift_node::renew(node, due, *lifetime, conduct(manner)),
            )
            .await?
        }
    };
    args.output.print(&outcome, |terminal| print_outcome(terminal, &outcome))?;
    Ok(if outcome.has_failed() { Exit::ProblemFound } else { Exit::Success })
}

async fn in_turn(
    node: &Node,
    manner: &Manner,
    progress: &dyn Fn(&str),
    change: impl Future<Output = Result<Outcome, Problem>>,
) -> Result<Outcome, Problem> {
    if manner.dry_run || !node.is_live {
        return change.await;
    }
    agent::take_turn(node, manner.timeout, progress, change).await
}

async fn resume(access: &Access, node: &Node, output: ReportFormat) -> Result<Exit, Problem> {
    let halt = agent::resume(access, node).await?;
    output.print(
        &serde_json::json!({ "resumed": halt.is_some(), "problems": [] }),
        |terminal| match &halt {
            Some(halt) => {
                writeln!(
                    terminal,
                    "renewals go on, after the failure on {}",
                    printable(&halt.source)
                )
            }
            None => writeln!(terminal, "renewals were not halted"),
        },
    )?;
    Ok(Exit::Success)
}

fn parse_lifetime(text: &str) -> Result<Duration, String> {
    Some(duration::parse(text)?)
        .filter(|lifetime| lifetime.as_secs() >= 1)
        .ok_or_else(|| "it must be at least 1s".to_owned())
}

fn print_report(terminal: &mut Terminal, report: &Report) -> io::Result<()> {
    let columns = [
        ("NAME", Fit::CutEnd),
        ("EXPIRES", Fit::Fixed),
        ("ON", Fit::Omit),
        ("USED", Fit::Omit),
        ("STATUS", Fit::Fixed),
        ("RENEWED BY", Fit::Omit),
        ("SOURCE", Fit::CutStart),
    ];
    let row = |Listed { name, renewed_by, entry }: &Listed| {
        let [expires, on, used, status] = expiry::cells(entry, report.now);
        [plain(name), expires, on, used, status, plain(renewed_by), plain(&entry.origin)]
    };
    table::print(terminal, columns, report.certificates.iter().map(row))?;
    terminal.problems(&report.problems)?;
    let scope = if report.live { "" } else { "; no process was looked at" };
    writeln!(
        terminal,
        "\n{}, {}{scope}",
        count(report.certificates.len(), "certificate"),
        count(report.problems.len(), "problem")
    )
}

fn print_outcome(terminal: &mut Terminal, outcome: &Outcome) -> io::Result<()> {
    terminal.problems(&outcome.problems)?;
    let (files, restarts) =
        (count(outcome.changed.len(), "file"), count(outcome.restarted.len(), "restart"));
    let changed = if outcome.dry_run { "to change" } else { "changed" };
    writeln!(
        terminal,
        "\n{files} {changed}, {restarts}, {}",
        count(outcome.problems.len(), "problem")
    )
}

fn list_backups(node: &Node, output: ReportFormat) -> Result<Exit, Problem> {
    let backups = certshift_node::backups(node);
    output.print(&serde_json::json!({ "backups": backups, "problems": [] }), |terminal| {
        let rows = backups.iter().map(|backup| {
            [plain(&backup.id), plain(&backup.index.before), plain(backup.path.display())]
        });
        table::print(
            terminal,
            [("BACKUP", Fit::Fixed), ("BEFORE", Fit::Fixed), ("FOLDER", Fit::CutStart)],
            rows,
        )
    })?;
    Ok(Exit::Success)
}
