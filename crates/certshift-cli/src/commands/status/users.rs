//! `certshift status secret/NAME` and `configmap/NAME`: the tree of what uses one.

use std::io::{self, Write};

use certshift_core::Problem;
use certshift_core::text::printable;
use certshift_kube::legacy::Cluster;
use certshift_operator::on_change::{self, Source, Tree};

use crate::exit::Exit;
use crate::output::{Colour, ReportFormat, Terminal};

pub(super) async fn show(
    client: &Cluster,
    kind: Source,
    namespace: &str,
    name: &str,
    output: ReportFormat,
) -> Result<Exit, Problem> {
    let tree = on_change::tree(client, kind, namespace, name).await?;
    output.print(&tree, |terminal| print_tree(terminal, &tree))?;
    Ok(Exit::after_report(&tree.problems))
}

fn print_tree(terminal: &mut Terminal, tree: &Tree) -> io::Result<()> {
    terminal.paint(Colour::Bold, &printable(&tree.source))?;
    writeln!(
        terminal,
        "{}",
        if tree.users.is_empty() { " has no user that could be found" } else { "" }
    )?;
    for (index, user) in tree.users.iter().enumerate() {
        let (branch, stem) = tree_prefixes(index, tree.users.len());
        write!(terminal, "{branch}{} ({})  ", printable(&user.name), user.on_change)?;
        let colour = match user.state {
            "current" => Colour::Good,
            "stale" => Colour::Bad,
            _ => Colour::Warning,
        };
        terminal.paint(colour, user.state)?;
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
    terminal.problems(&tree.problems)
}

/// Returns the prefix of an item, and the prefix of the lines below it.
fn tree_prefixes(index: usize, count: usize) -> (&'static str, &'static str) {
    if index + 1 == count { ("└─ ", "   ") } else { ("├─ ", "│  ") }
}
