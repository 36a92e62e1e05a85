//! Carries out a plan or previews it, and then checks the node again.

use certshift_core::{Code, Problem};

use crate::apply::lock::NodeLock;
use crate::apply::options::ApplyOptions;
use crate::apply::report::ChangeReport;
use crate::apply::{dry_run, file_steps, live_steps};
use crate::check::lasting_problems;
use crate::node::KubeadmNode;
use crate::observe::inventory::Inventory;
use crate::observe::observation::Observation;
use crate::plan::steps::Plan;

/// Carries out `plan`, which was made from `observation` while the lock was held.
pub async fn apply(
    node: &KubeadmNode,
    lock: &NodeLock,
    observation: &Observation,
    plan: &Plan,
    options: ApplyOptions<'_>,
) -> Result<ChangeReport, Problem> {
    let mut report = apply_steps(node, lock, observation, plan, options).await?;
    finish(&Observation::of(node).await?, options.on_progress, &mut report);
    Ok(report)
}

/// Carries out `plan` like [`apply`], for a caller that observes the node again by itself.
pub async fn apply_steps(
    node: &KubeadmNode,
    _lock: &NodeLock,
    observation: &Observation,
    plan: &Plan,
    options: ApplyOptions<'_>,
) -> Result<ChangeReport, Problem> {
    let mut report = begin(plan, options.on_progress);
    file_steps::run(node, &observation.inventory, plan, options, &mut report).await?;
    live_steps::run(&node.root, &Inventory::read(node)?, &plan.live, options, &mut report).await;
    Ok(report)
}

/// Reports what [`apply`] would do, and changes nothing.
pub fn preview(
    node: &KubeadmNode,
    observation: &Observation,
    plan: &Plan,
    on_progress: &dyn Fn(&str),
) -> ChangeReport {
    let mut report = ChangeReport { dry_run: true, ..begin(plan, on_progress) };
    dry_run::preview(node, plan, on_progress, &mut report);
    finish(observation, on_progress, &mut report);
    report
}

fn begin(plan: &Plan, on_progress: &dyn Fn(&str)) -> ChangeReport {
    for note in &plan.notes {
        on_progress(&format!("note: {note}"));
    }
    ChangeReport { problems: plan.problems.clone(), ..ChangeReport::default() }
}

/// Adds what is still wrong with the node.
fn finish(observation: &Observation, on_progress: &dyn Fn(&str), report: &mut ChangeReport) {
    if observation.live.is_none() && !(report.changed.is_empty() && report.edited.is_empty()) {
        on_progress(
            "no process was touched: once the node runs, `certshift node renew` there restarts what needs it",
        );
    }
    for problem in lasting_problems(observation) {
        // A renewal changes a certificate's dates, and a rollback may change anything in its file.
        let would_be_cured = report.dry_run
            && !matches!(
                problem.code,
                Code::NameMismatch | Code::ChainInvalid | Code::CaMismatch | Code::ChainIncomplete
            )
            && (report.changed.iter().any(|changed| changed.certificate.source == problem.source)
                || report.edited.contains(&problem.source));
        // The plan has said already that a certificate is from none of the node's CAs.
        let is_said = matches!(
            problem.code,
            Code::CaMismatch | Code::ChainIncomplete | Code::WeakSignature | Code::Unverified
        ) && report.problems.iter().any(|said| said.source == problem.source);
        if !would_be_cured && !is_said {
            problem.add_if_new(&mut report.problems);
        }
    }
    report.problems.sort_by_key(|problem| problem.severity);
}
