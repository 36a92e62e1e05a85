//! Prints the plan and the status of `certshift cluster`, as text or as JSON.

use std::io::{self, Write};

use certshift_agent::{ClusterStatus, NodeProgress, NodeState, Preview, Proposal, Role};
use certshift_core::text::printable;
use certshift_core::{Problem, duration};
use serde_json::json;

use crate::output::table::{self, Fit, plain};
use crate::output::{Colour, ReportFormat, Terminal};

/// In a larger cluster, the table leaves out the workers that are current.
const MAX_NODES_LISTED: usize = 30;

pub(super) fn plan_lines(Proposal { preview, dependants, .. }: &Proposal) -> Vec<String> {
    let Preview { summary, left_out, lifetimes, phases, interruptions, notes } = preview;
    let mut lines = vec![summary.clone()];
    lines.extend(left_out.iter().map(|signer| format!("Left out: {signer}.")));
    let mut section = |title: &dyn std::fmt::Display, items: &[String]| {
        if !items.is_empty() {
            lines.extend([String::new(), title.to_string()]);
            lines.extend(items.iter().map(|item| format!("  - {item}")));
        }
    };
    section(&"Expiry", lifetimes);
    phases.iter().for_each(|phase| section(&phase.phase, &phase.actions));
    section(&"Interruptions", interruptions);
    section(
        &"Still depends on what is being retired",
        &dependants.iter().map(Problem::summary).collect::<Vec<_>>(),
    );
    section(&"Notes", notes);
    lines.push(String::new());
    lines
}

pub(super) fn dry_run(proposal: &Proposal, output: ReportFormat) -> Result<(), Problem> {
    let report = json!({ "dry_run": true, "plan": proposal.preview, "dependants": proposal.dependants, "problems": [] });
    output.print(&report, |terminal| {
        plan_lines(proposal)
            .iter()
            .try_for_each(|line| writeln!(terminal, "{}", printable(line)))?;
        writeln!(terminal, "This was a dry run, so nothing has changed.")
    })
}

pub(super) fn refusal(problems: &[Problem], output: ReportFormat) -> Result<(), Problem> {
    output.print(&json!({ "problems": problems }), |terminal| {
        writeln!(terminal, "Refused; nothing has changed.")?;
        terminal.problems(problems)
    })
}

pub(super) fn status(status: &ClusterStatus, output: ReportFormat) -> Result<(), Problem> {
    output.print(status, |terminal| {
        terminal.paint(Colour::Bold, &status.phase.to_string())?;
        writeln!(terminal, ". {}", printable(&status.summary))?;
        for ca in &status.cas {
            let when = duration::relative(ca.expires, status.now);
            let old = ca.old_expires.filter(|it| *it > status.now);
            let old = old.map(|it| format!(" Its old certificate expires at {it}."));
            let (name, old) = (ca.name, old.unwrap_or_default());
            writeln!(terminal, "  The {name} expires {when}, at {}.{old}", ca.expires)?;
        }
        writeln!(terminal)?;
        nodes(terminal, &status.nodes)?;
        let holds: Vec<_> = status
            .holds
            .iter()
            .take(MAX_NODES_LISTED)
            .map(|it| format!("{}: {}", it.name, it.reason))
            .collect();
        list(terminal, "held by:", &holds)?;
        if !status.dependants.is_empty() {
            writeln!(terminal, "\nstill depends on the old certificates or keys:")?;
        }
        terminal.problems(&status.dependants)?;
        list(terminal, "not checked:", &status.not_checked)?;
        terminal.problems(&status.problems)?;
        status.next.iter().try_for_each(|next| writeln!(terminal, "\nnext: {next}"))
    })
}

fn nodes(terminal: &mut Terminal, nodes: &[NodeProgress]) -> io::Result<()> {
    let is_listed = |node: &&NodeProgress| {
        nodes.len() <= MAX_NODES_LISTED
            || node.role == Role::ControlPlane
            || node.state != NodeState::Current
    };
    let rows = nodes.iter().filter(is_listed).map(|node| {
        let colour = if node.state == NodeState::Current { Colour::Good } else { Colour::Warning };
        [
            plain(&node.name),
            plain(if node.role == Role::ControlPlane { "control plane" } else { "worker" }),
            (node.state.as_str().to_owned(), colour),
            plain(node.detail.as_deref().unwrap_or("-")),
        ]
    });
    let unlisted = nodes.len() - rows.clone().count();
    table::print(
        terminal,
        [
            ("NODE", Fit::CutEnd),
            ("ROLE", Fit::Omit),
            ("STATE", Fit::Fixed),
            ("DETAIL", Fit::CutEnd),
        ],
        rows,
    )?;
    if unlisted > 0 {
        writeln!(terminal, "{unlisted} more workers are current")?;
    }
    Ok(())
}

fn list(terminal: &mut Terminal, title: &str, items: &[String]) -> io::Result<()> {
    if !items.is_empty() {
        writeln!(terminal, "\n{title}")?;
    }
    items.iter().try_for_each(|item| writeln!(terminal, "  {}", printable(item)))
}
