//! `certshift status secret/NAME` and `configmap/NAME`: the tree of what uses one.

use std::io::{self, Write};

use certshift_core::Problem;
use certshift_core::text::printable;
use certshift_kube::{ApiClient, ObjectRef};
use certshift_operator::on_change::{self, Freshness, UsageReport};

use crate::exit::Exit;
use crate::output::{Colour, ReportFormat, Terminal};

pub(super) async fn show(
    client: &ApiClient,
    source: &ObjectRef,
    output: ReportFormat,
) -> Result<Exit, Problem> {
    let report = on_change::usage(client, source).await?;
    output.print(&report, |terminal| print_tree(terminal, &report))?;
    Ok(Exit::after_report(&report.problems))
}

fn print_tree(terminal: &mut Terminal, report: &UsageReport) -> io::Result<()> {
    terminal.paint(Colour::Bold, &printable(&report.source))?;
    writeln!(
        terminal,
        "{}",
        if report.users.is_empty() { " has no user that could be found" } else { "" }
    )?;
    for (index, user) in report.users.iter().enumerate() {
        let (branch, stem) = tree_prefixes(index, report.users.len());
        write!(terminal, "{branch}{} ({})  ", printable(&user.name), <&str>::from(user.on_change))?;
        let colour = match user.state {
            Freshness::Current => Colour::Good,
            Freshness::Stale => Colour::Bad,
            Freshness::Unknown => Colour::Warning,
        };
        terminal.paint(colour, user.state.into())?;
        writeln!(terminal, ": {}", user.detail)?;
        for (index, path) in user.through.iter().enumerate() {
            writeln!(
                terminal,
                "{stem}{}{}",
                tree_prefixes(index, user.through.len()).0,
                printable(path)
            )?;
        }
    }
    terminal.problems(&report.problems)
}

/// Returns the prefix of an item, and the prefix of the lines below it.
fn tree_prefixes(index: usize, count: usize) -> (&'static str, &'static str) {
    if index + 1 == count { ("└─ ", "   ") } else { ("├─ ", "│  ") }
}
