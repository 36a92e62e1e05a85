//! `certshift cluster`: shows the plan of a change to the cluster's own CAs, asks, and follows it.

mod args;
mod print;

use std::collections::BTreeMap;
use std::time::Instant;

use certshift_agent::{Action, ClusterStatus, ClusterView, NodeState, Order, follow};
use certshift_core::Problem;
use certshift_kube::KubeconfigFlags;

pub(crate) use self::args::Args;
use self::args::ChangeArgs;
use crate::exit::Exit;
use crate::output::ReportFormat;
use crate::prompt::confirm_plan;

pub(crate) async fn run(args: &Args) -> Result<Exit, Problem> {
    let (cluster, output) = (&args.cluster, args.output);
    let result = match args.command.order() {
        Some((order, change)) => request(order, change, cluster, output).await,
        None => status(cluster, output).await.map(|it| Exit::after_report(&it.problems)),
    };
    output.or_print_problem(result)
}

async fn status(cluster: &KubeconfigFlags, output: ReportFormat) -> Result<ClusterStatus, Problem> {
    let status = ClusterView::read(cluster).await?.status().await?;
    print::status(&status, output)?;
    Ok(status)
}

async fn request(
    order: Order,
    args: &ChangeArgs,
    cluster: &KubeconfigFlags,
    output: ReportFormat,
) -> Result<Exit, Problem> {
    let refused = |problems: Vec<Problem>| {
        print::refusal(&problems, output)?;
        Ok(problems.first().map_or(Exit::ProblemFound, Exit::after_failure))
    };
    let (view, is_abort) = (ClusterView::read(cluster).await?, order.action == Action::Abort);
    let proposal = match view.propose(order).await? {
        Ok(proposal) => proposal,
        Err(problems) => return refused(problems),
    };
    if args.dry_run {
        return print::dry_run(&proposal, output).map(|()| Exit::Success);
    }
    if proposal.is_under_way {
        output.progress("This is under way already.");
    } else {
        print::plan_lines(&proposal).iter().for_each(|line| output.progress(line));
        if !args.yes {
            confirm_plan()?;
        }
        if let Err(problems) = view.submit(&proposal).await? {
            return refused(problems);
        }
    }
    if args.wait {
        let mut lines = ProgressLines::new(output);
        follow(cluster, |view| lines.show(view)).await?;
    }
    output.progress("");
    let status = status(cluster, output).await?;
    // Another administrator may have aborted it. Without `--wait`, it is enough that it was admitted.
    let is_done = status.rotation.is_some_and(|it| it.aborted == is_abort)
        && status.nodes.iter().all(|node| node.state != NodeState::Behind);
    Ok(if is_done || !args.wait { Exit::Success } else { Exit::ProblemFound })
}

/// Prints a line whenever the phase changes, or what a node or an object waits for.
struct ProgressLines {
    output: ReportFormat,
    start: Instant,
    shown: BTreeMap<String, String>,
}

impl ProgressLines {
    fn new(output: ReportFormat) -> Self {
        Self { output, start: Instant::now(), shown: BTreeMap::new() }
    }

    fn show(&mut self, view: Result<&ClusterStatus, &Problem>) {
        let status = match view {
            Ok(status) => status,
            Err(problem) => return self.line("the API", &format!("  {}", problem.summary())),
        };
        self.shown.remove("the API");
        self.line("the phase", &status.phase.to_string());
        for node in &status.nodes {
            // Each step begins this way, for a moment.
            let detail = match (node.state, &node.detail) {
                (NodeState::Behind, Some(_)) if node.has_not_begun => continue,
                (NodeState::Behind, Some(detail)) => detail,
                _ if self.shown.contains_key(&node.name) => node.state.as_str(),
                _ => continue,
            };
            self.line(&node.name, &format!("  {}: {detail}", node.name));
        }
        for hold in status.holds.iter().filter(|hold| hold.name.contains('/')) {
            self.line(&hold.name, &format!("  {}: {}", hold.name, hold.reason));
        }
    }

    fn line(&mut self, subject: &str, text: &str) {
        if self.shown.insert(subject.to_owned(), text.to_owned()).as_deref() != Some(text) {
            let seconds = self.start.elapsed().as_secs();
            self.output.progress(&format!("{:>3}:{:02}  {text}", seconds / 60, seconds % 60));
        }
    }
}
