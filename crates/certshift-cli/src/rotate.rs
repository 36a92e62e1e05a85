//! `certshift rotate`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use certshift_core::gate::Phase;
use certshift_core::rotation::RotateScope;
use certshift_core::{Code, Problem, duration};
use certshift_host::run::{self, Config, Report, Rotation};
use certshift_operator::certificates;

use crate::ALL_IS_WELL;
use crate::args::{KUBECTL, Kubectl};
use crate::output::say;

const WARNING: &str =
    "This replaces the CA with no overlap. Each consumer fails handshakes until it has reloaded.";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A ServiceCertificate
    #[arg(value_name = "NAME", required_unless_present = "config")]
    name: Option<String>,

    /// The configuration of a `certshift run`, in place of a cluster
    #[arg(long, value_name = "CONFIG", conflicts_with_all = KUBECTL, conflicts_with = "name")]
    config: Option<PathBuf>,

    /// Replace the CA too, in phases, with no outage
    #[arg(long)]
    authority: bool,

    /// Replace the CA and every leaf at once, skipping every wait
    #[arg(long)]
    compromised: bool,

    /// Do not ask before a --compromised rotation
    #[arg(long, requires = "compromised")]
    yes: bool,

    /// Show progress until the rotation has ended
    #[arg(long)]
    wait: bool,

    /// Give up waiting after this long; the rotation goes on
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, requires = "wait")]
    timeout: Option<Duration>,

    /// Print the next steps and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    kubectl: Kubectl,
}

pub(crate) async fn run(args: &Args) -> Result<u8, Problem> {
    let (scope, what) = match args {
        Args { compromised: true, .. } => {
            (RotateScope::Compromised, "a new CA and new leaves, with no overlap")
        }
        Args { authority: true, .. } => (RotateScope::Authority, "a new CA"),
        _ => (RotateScope::Leaves, "new leaves"),
    };
    match &args.config {
        Some(path) => on_this_machine(args, &Config::load(path)?, scope, what).await,
        None => in_cluster(args, scope, what).await,
    }
}

async fn on_this_machine(
    args: &Args,
    config: &Config,
    scope: RotateScope,
    what: &str,
) -> Result<u8, Problem> {
    if args.dry_run {
        return print_preview(config, Some(&Rotation::of(config, scope)?));
    }
    if args.compromised && !args.yes {
        confirm()?;
    }
    let rotation = Rotation::of(config, scope)?;
    if args.wait {
        rotation.require_running(config)?;
    }
    rotation.submit(config)?;
    say(&match rotation.under_way {
        Some(phase) => under_way(phase),
        None if rotation.is_running => format!("asked for {what}"),
        None => format!("asked for {what}; nothing changes until certshift run starts"),
    })?;
    if args.wait {
        let waiting = async |tell: &mut dyn FnMut(String)| {
            rotation.wait(config, |report| progress(report).into_iter().for_each(&mut *tell)).await
        };
        wait(config.path.display(), args.timeout, waiting).await?;
    }
    Ok(ALL_IS_WELL)
}

async fn in_cluster(args: &Args, scope: RotateScope, what: &str) -> Result<u8, Problem> {
    let (cluster, namespace) = args.kubectl.connect().await?;
    let name = args.name.as_deref().unwrap_or_default();
    if args.compromised && !args.yes && !args.dry_run {
        confirm()?;
    }
    let rotation = certificates::Rotation::of(&cluster, &namespace, name, scope).await?;
    if args.dry_run {
        let line = rotation
            .under_way
            .map_or(format!("would ask {} for {what}", rotation.source()), under_way);
        return say(&line).map(|()| ALL_IS_WELL);
    }
    rotation.submit(&cluster).await?;
    say(&rotation.under_way.map_or(format!("asked for {what}"), under_way))?;
    if args.wait {
        let waiting = async |tell: &mut dyn FnMut(String)| rotation.wait(&cluster, tell).await;
        wait(rotation.source(), args.timeout, waiting).await?;
    }
    Ok(ALL_IS_WELL)
}

fn under_way(phase: Phase) -> String {
    format!("a CA rotation is under way already, in {phase}")
}

pub(crate) fn print_preview(config: &Config, rotation: Option<&Rotation>) -> Result<u8, Problem> {
    let steps = run::preview(config, rotation)?;
    if steps.is_empty() {
        say("nothing to write now")?;
    }
    steps.iter().try_for_each(|step| say(&format!("would {step}")))?;
    Ok(ALL_IS_WELL)
}

/// Prints each new line of progress that `waiting` tells.
async fn wait(
    source: impl std::fmt::Display,
    timeout: Option<Duration>,
    waiting: impl AsyncFnOnce(&mut dyn FnMut(String)) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let mut last = String::new();
    let mut tell = |line| {
        if line != last {
            last = line;
            // The rotation goes on whether or not anyone reads this.
            let _ = say(&last);
        }
    };
    match tokio::time::timeout(timeout.unwrap_or(Duration::MAX), waiting(&mut tell)).await {
        Ok(result) => result.and_then(|()| say("done")),
        Err(_) => {
            let message = format!(
                "has not finished its rotation in time ({})",
                if last.is_empty() { "it has not begun" } else { &last }
            );
            Err(Problem::new(
                Code::Stale,
                source,
                message,
                "see certshift status; the rotation goes on",
            ))
        }
    }
}

fn progress(report: &Report) -> Option<String> {
    match report.phase {
        _ if report.pending == ["run"] => None,
        Phase::Steady => (!report.pending.is_empty())
            .then(|| format!("waiting for {}", report.pending.join(", "))),
        phase => Some(format!("{phase}: {}", report.reason)),
    }
}

fn confirm() -> Result<(), Problem> {
    if !io::stdin().is_terminal() {
        let message = "replaces the CA with no overlap, and there is no terminal to ask on";
        return Err(Problem::new(Code::InvalidConfig, "--compromised", message, "add --yes"));
    }
    let mut answer = String::new();
    let asked = write!(io::stderr(), "{WARNING}\nGo on? [y/N] ")
        .and_then(|()| io::stdin().read_line(&mut answer));
    if asked.is_ok() && matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes") {
        return Ok(());
    }
    Err(Problem::new(
        Code::ActionFailed,
        "--compromised",
        "was not confirmed, so nothing changed",
        "use --authority for a rotation with no outage",
    ))
}
