//! `certshift status` for a cluster.

use std::io::{self, Write};

use certshift_agent as agent;
use certshift_core::text::printable;
use certshift_core::{Code, Problem, duration};
use certshift_kube::Cluster;
use certshift_operator::certificates;
use certshift_operator::on_change::{self, Tree};
use jiff::Timestamp;
use serde::Serialize;

use super::{Args, print_certificates, print_consumers, print_phase};
use crate::output::{Colour, Screen};
use crate::table::{self, Fit, plain};

#[derive(Serialize)]
struct Overview {
    service_certificates: Vec<certificates::Report>,
    nodes: Vec<agent::NodeReport>,
    problems: Vec<Problem>,
}

pub(super) async fn show(args: &Args) -> Result<u8, Problem> {
    let (kind, name) =
        match args.name.as_deref().map(|text| text.split_once('/').unwrap_or(("svccert", text))) {
            Some((kind, name)) => (kind.to_lowercase(), Some(name)),
            None => ("svccert".to_owned(), None),
        };
    let source = match kind.trim_end_matches('s') {
        "secret" => on_change::Source::Secret,
        "configmap" | "cm" => on_change::Source::ConfigMap,
        "servicecertificate" | "svccert" => {
            let (cluster, namespace) = args.kubectl.connect().await?;
            let overview =
                overview(&cluster, (!args.all_namespaces).then_some(&namespace), name).await?;
            args.output.print(&overview, |screen| {
                print_overview(screen, &overview, (!args.all_namespaces).then_some(&namespace))
            })?;
            return Ok(crate::exit_status(&overview.problems));
        }
        _ => {
            let fix = "write secret/NAME, configmap/NAME, or the name of a ServiceCertificate";
            return Err(Problem::new(
                Code::InvalidConfig,
                kind,
                "is no kind that status shows",
                fix,
            ));
        }
    };
    let (cluster, namespace) = args.kubectl.connect().await?;
    let tree = on_change::tree(&cluster, source, &namespace, name.unwrap_or_default()).await?;
    args.output.print(&tree, |screen| print_tree(screen, &tree))?;
    Ok(crate::exit_status(&tree.problems))
}

async fn overview(
    cluster: &Cluster,
    namespace: Option<&str>,
    name: Option<&str>,
) -> Result<Overview, Problem> {
    let mut service_certificates = certificates::list(cluster, namespace).await?;
    if let Some(name) = name {
        service_certificates.retain(|report| report.name == name);
        if service_certificates.is_empty() {
            let source = format!("servicecertificate/{}/{name}", namespace.unwrap_or_default());
            return Err(Problem::new(
                Code::NotFound,
                source,
                "does not exist",
                "list them with certshift status -A",
            ));
        }
    }
    let (nodes, mut problems) =
        if name.is_none() { agent::list(cluster).await? } else { Default::default() };
    problems.extend(service_certificates.iter().flat_map(|it| it.status.problems.clone()));
    Ok(Overview { service_certificates, nodes, problems })
}

fn print_overview(
    screen: &mut Screen,
    overview: &Overview,
    namespace: Option<&str>,
) -> io::Result<()> {
    match namespace {
        _ if !overview.service_certificates.is_empty() => {}
        Some(namespace) => writeln!(
            screen,
            "No ServiceCertificate in namespace {}; -A looks in all.",
            printable(namespace)
        )?,
        None => writeln!(screen, "No ServiceCertificate.")?,
    }
    for (index, report) in overview.service_certificates.iter().enumerate() {
        if index > 0 {
            writeln!(screen)?;
        }
        print_report(screen, report)?;
    }
    if overview.nodes.iter().any(|node| node.checked.is_some()) {
        writeln!(screen)?;
        print_nodes(screen, &overview.nodes)?;
    }
    screen.problems(&overview.problems)
}

fn print_nodes(screen: &mut Screen, nodes: &[agent::NodeReport]) -> io::Result<()> {
    let now = Timestamp::now();
    let when = |time: Option<Timestamp>| {
        plain(time.map_or("unknown".to_owned(), |time| duration::relative(time, now)))
    };
    let columns = [
        ("NODE", Fit::End),
        ("EXPIRES", Fit::Nothing),
        ("CERTIFICATE", Fit::End),
        ("CA EXPIRES", Fit::Itself),
        ("RENEWED", Fit::Nothing),
    ];
    let rows = nodes.iter().map(|node| {
        let first = plain(node.earliest.as_deref().unwrap_or("no agent reports"));
        [
            plain(&node.name),
            when(node.earliest_expiry),
            first,
            when(node.ca_expiry),
            when(node.last_renewal),
        ]
    });
    table::print(screen, columns, rows)
}

fn print_report(screen: &mut Screen, report: &certificates::Report) -> io::Result<()> {
    let status = &report.status;
    screen.paint(Colour::Bold, &printable(&format!("{}/{}", report.namespace, report.name)))?;
    for condition in &status.conditions {
        let colour = match condition.status.as_str() {
            "True" => Colour::Good,
            "False" => Colour::Bad,
            _ => Colour::Warning,
        };
        screen.paint(colour, &printable(&format!("  {}={}", condition.kind, condition.status)))?;
    }
    writeln!(screen)?;
    if let Some(verified) = status.condition("Verified").filter(|it| it.reason == "NoConsumers") {
        writeln!(screen, "Nothing is proven yet: {}", printable(&verified.message))?;
    }
    let Some((phase, since)) = status.phase.zip(status.since) else { return Ok(()) };
    print_phase(screen, phase, since, &status.reason)?;
    print_certificates(screen, status.authorities.iter().chain(&status.leaf))?;
    if !status.bundles.is_empty() {
        writeln!(screen)?;
        let rows = status.bundles.iter().map(|bundle| {
            let (word, colour) =
                if bundle.injected { ("yes", Colour::Good) } else { ("no", Colour::Bad) };
            [plain(&bundle.name), (word.to_owned(), colour)]
        });
        table::print(screen, [("CABUNDLE", Fit::Start), ("INJECTED", Fit::Nothing)], rows)?;
    }
    print_consumers(screen, &status.consumers)
}

fn print_tree(screen: &mut Screen, tree: &Tree) -> io::Result<()> {
    screen.paint(Colour::Bold, &printable(&tree.source))?;
    writeln!(
        screen,
        "{}",
        if tree.users.is_empty() { " has no user that could be found" } else { "" }
    )?;
    for (index, user) in tree.users.iter().enumerate() {
        let (branch, stem) = fork(index, tree.users.len());
        write!(screen, "{branch}{} ({})  ", printable(&user.name), user.on_change)?;
        let colour = match user.state {
            "current" => Colour::Good,
            "stale" => Colour::Bad,
            _ => Colour::Warning,
        };
        screen.paint(colour, user.state)?;
        writeln!(screen, ": {}", user.detail)?;
        for (index, path) in user.through.iter().enumerate() {
            writeln!(screen, "{stem}{}{}", fork(index, user.through.len()).0, printable(path))?;
        }
    }
    screen.problems(&tree.problems)
}

/// What goes before an item, and before the lines below it.
fn fork(index: usize, count: usize) -> (&'static str, &'static str) {
    if index + 1 == count { ("└─ ", "   ") } else { ("├─ ", "│  ") }
}
