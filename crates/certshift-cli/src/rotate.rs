//! `certshift rotate`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use certshift_core::rotation::Phase;
use certshift_core::{Code, Problem, duration};
use certshift_host::run::{self, Config, Report, Rotation};
use certshift_ops::store::Scope;

use crate::ALL_IS_WELL;
use crate::output::say;

const WARNING: &str =
    "This replaces the CA with no overlap. Each consumer fails handshakes until it has reloaded.";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The configuration of a `certshift run`
    #[arg(long, value_name = "CONFIG")]
    config: PathBuf,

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
}

pub(crate) async fn run(args: &Args) -> Result<u8, Problem> {
    let config = Config::load(&args.config)?;
    let (scope, what) = match args {
        Args { compromised: true, .. } => {
            (Scope::Compromised, "a new CA and new leaves, with no overlap")
        }
        Args { authority: true, .. } => (Scope::Authority, "a new CA"),
        _ => (Scope::Leaves, "new leaves"),
    };
    if args.dry_run {
        return print_preview(&config, Some(&Rotation::of(&config, scope)?));
    }
    if args.compromised && !args.yes {
        confirm()?;
    }
    let rotation = Rotation::of(&config, scope)?;
    if args.wait {
        rotation.require_running(&config)?;
    }
    rotation.submit(&config)?;
    say(&match rotation.under_way {
        Some(phase) => format!("a CA rotation is under way already, in {phase}"),
        None if rotation.is_running => format!("asked for {what}"),
        None => format!("asked for {what}; nothing changes until certshift run starts"),
    })?;
    if args.wait {
        wait(&config, &rotation, args.timeout).await?;
    }
    Ok(ALL_IS_WELL)
}

pub(crate) fn print_preview(config: &Config, rotation: Option<&Rotation>) -> Result<u8, Problem> {
    let steps = run::preview(config, rotation)?;
    if steps.is_empty() {
        say("nothing to write now")?;
    }
    steps.iter().try_for_each(|step| say(&format!("would {step}")))?;
    Ok(ALL_IS_WELL)
}

async fn wait(
    config: &Config,
    rotation: &Rotation,
    timeout: Option<Duration>,
) -> Result<(), Problem> {
    let mut last = String::new();
    let waiting = rotation.wait(config, |report| {
        if let Some(line) = progress(report).filter(|line| *line != last) {
            // The rotation goes on whether or not anyone reads this.
            let _ = say(&line);
            last = line;
        }
    });
    match tokio::time::timeout(timeout.unwrap_or(Duration::MAX), waiting).await {
        Ok(result) => result.and_then(|()| say("done")),
        Err(_) => {
            let message = format!(
                "has not finished its rotation in time ({})",
                if last.is_empty() { "it has not begun" } else { &last }
            );
            Err(Problem::new(
                Code::Stale,
                config.path.display(),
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
