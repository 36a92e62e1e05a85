//! `--dry-run` of `run` and `rotate`: the next steps in words.

use certshift_core::Problem;
use certshift_core::gate::Phase;
use certshift_core::rotation::{Plan, Step};

use super::config::Config;
use super::disk_state::DiskState;
use super::request_files::RequestFile;
use super::rotate::RotateRequest;
use super::state_file;

/// Describes the steps that `run` would take now, or after `request`. No consumer is probed.
pub fn dry_run(config: &Config, request: Option<&RotateRequest>) -> Result<Vec<String>, Problem> {
    let mut disk = DiskState::read(config, state_file::load(&config.state_dir)?);
    if let Some(problem) = disk.problems.first() {
        return Err(problem.clone());
    }
    if let Some(request) = request {
        // Plan as if the request had been submitted. Planning never uses its path.
        let requests = request.to_replace.clone();
        disk.request_files.push(RequestFile { path: config.state_dir.clone(), requests });
    }
    let plan = disk.plan_without_consumers(config);
    Ok(plan.steps.iter().map(|step| describe(config, &plan, step)).collect())
}

fn describe(config: &Config, plan: &Plan, step: &Step) -> String {
    let name =
        |index: &usize| config.certificates.get(*index).map_or("", |certificate| &certificate.name);
    match step {
        Step::NewAuthority { phase: Phase::Steady, .. } => {
            format!("make a CA, because {}; then issue every leaf", plan.reason)
        }
        Step::NewAuthority { phase, .. } => {
            format!("make a CA and enter {phase}, because {}", plan.reason)
        }
        Step::Advance(state) => format!("enter {}, because {}", state.phase, plan.reason),
        Step::Publish { bundle } => format!("write the trusted CAs to {}", name(bundle)),
        Step::Issue { leaf, reason, .. } => {
            format!("issue a leaf for {}, because {reason}", name(leaf))
        }
    }
}
