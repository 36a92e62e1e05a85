//! `certshift rotate --config`, for a `run` on this machine.

use std::path::Path;

use certshift_core::Problem;
use certshift_core::gate::Phase;
use certshift_host::run::{self, Config, Report, Rotation};

use super::progress::{self, describe_scope, describe_under_way};
use super::{Args, prompt};
use crate::output::{print_dry_run, print_line};

pub(super) async fn rotate(args: &Args, config: &Path) -> Result<(), Problem> {
    let config = &Config::load(config)?;
    if args.needs_confirmation() {
        prompt::confirm_compromised()?;
    }
    let rotation = Rotation::of(config, args.scope())?;
    if args.dry_run {
        return print_dry_run(&run::preview(config, Some(&rotation))?);
    }
    if args.wait {
        rotation.require_running(config)?;
    }
    rotation.submit(config)?;
    let what = describe_scope(args.scope());
    print_line(&match rotation.under_way {
        Some(phase) => describe_under_way(phase),
        None if rotation.is_running => format!("asked for {what}"),
        None => format!("asked for {what}; nothing changes until certshift run starts"),
    })?;
    if args.wait {
        let waiting = async |show: &mut dyn FnMut(String)| {
            rotation.wait(config, |report| describe(report).into_iter().for_each(&mut *show)).await
        };
        progress::follow(config.path.display(), args.timeout, waiting).await?;
    }
    Ok(())
}

fn describe(report: &Report) -> Option<String> {
    match report.phase {
        _ if report.pending == ["run"] => None,
        Phase::Steady => (!report.pending.is_empty())
            .then(|| format!("waiting for {}", report.pending.join(", "))),
        phase => Some(format!("{phase}: {}", report.reason)),
    }
}
