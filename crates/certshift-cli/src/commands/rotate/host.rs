//! `certshift rotate --config`, for a `run` on this machine.

use std::path::Path;

use certshift_core::Problem;
use certshift_core::gate::Phase;
use certshift_host::run::{self, Config, Pending, RotateRequest, RunReport};

use super::progress::{self, describe_scope, describe_under_way};
use super::{Args, prompt};
use crate::output::{print_dry_run, print_line};

pub(super) async fn rotate(args: &Args, config: &Path) -> Result<(), Problem> {
    let config = &Config::load(config)?;
    if args.needs_confirmation() {
        prompt::confirm_compromised()?;
    }
    let request = RotateRequest::new(config, args.scope())?;
    if args.dry_run {
        return print_dry_run(&run::dry_run(config, Some(&request))?);
    }
    if args.wait {
        request.require_running(config)?;
    }
    request.submit(config)?;
    let scope = describe_scope(args.scope());
    print_line(&match request.under_way {
        Some(phase) => describe_under_way(phase),
        None if request.is_running => format!("asked for {scope}"),
        None => format!("asked for {scope}; nothing changes until certshift run starts"),
    })?;
    if args.wait {
        let waiting = async |show: &mut dyn FnMut(String)| {
            let on_report = |report: &RunReport| {
                if let Some(line) = describe_progress(report) {
                    show(line);
                }
            };
            request.wait(config, on_report).await
        };
        let report = progress::follow(config.path.display(), args.timeout, waiting).await?;
        progress::report_retired_cas(&report.consumers, &report.problems)?;
    }
    Ok(())
}

/// Returns what `--wait` is waiting for, or `None` if there is nothing to show yet.
fn describe_progress(report: &RunReport) -> Option<String> {
    let Pending::Consumers(pending) = &report.pending else { return None };
    match report.phase {
        Phase::Steady if pending.is_empty() => None,
        Phase::Steady => Some(format!("waiting for {}", pending.join(", "))),
        phase => Some(format!("{phase}: {}", report.reason)),
    }
}
