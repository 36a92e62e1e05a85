//! `certshift status` for the `ServiceCertificate`s and control-plane nodes of a cluster.

use std::io::{self, Write};

use certshift_agent as agent;
use certshift_core::text::printable;
use certshift_core::{Code, Problem, duration};
use certshift_kube::ApiClient;
use certshift_kube::service_certificate::{ConditionStatus, ConditionType, VerifiedReason};
use certshift_operator::certificates::{self, ServiceCertificateReport};
use jiff::Timestamp;
use serde::Serialize;

use super::rotation::{print_certificates, print_consumers, print_phase};
use crate::exit::Exit;
use crate::output::table::{self, Fit, plain};
use crate::output::{Colour, ReportFormat, Terminal};

#[derive(Serialize)]
struct Overview {
    service_certificates: Vec<ServiceCertificateReport>,
    nodes: Vec<agent::NodeReport>,
    problems: Vec<Problem>,
}

/// With no `namespace` it shows all of them, and with no `name` it shows the nodes too.
pub(super) async fn show(
    client: &ApiClient,
    namespace: Option<&str>,
    name: Option<&str>,
    output: ReportFormat,
) -> Result<Exit, Problem> {
    let overview = overview(client, namespace, name).await?;
    output.print(&overview, |terminal| print_overview(terminal, &overview, namespace))?;
    Ok(Exit::after_report(&overview.problems))
}

async fn overview(
    client: &ApiClient,
    namespace: Option<&str>,
    name: Option<&str>,
) -> Result<Overview, Problem> {
    let mut service_certificates = certificates::list(client, namespace).await?;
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
        if name.is_none() { agent::list_nodes(client).await? } else { Default::default() };
    if let Some(namespace) = namespace.filter(|_| service_certificates.is_empty()) {
        problems.extend(client.require_namespace(namespace).await.err());
    }
    problems.extend(service_certificates.iter().flat_map(|it| it.status.problems.clone()));
    Ok(Overview { service_certificates, nodes, problems })
}

fn print_overview(
    terminal: &mut Terminal,
    overview: &Overview,
    namespace: Option<&str>,
) -> io::Result<()> {
    match namespace {
        _ if !overview.service_certificates.is_empty() => {}
        Some(namespace) => writeln!(
            terminal,
            "No ServiceCertificate in namespace {}; -A looks in all.",
            printable(namespace)
        )?,
        None => writeln!(terminal, "No ServiceCertificate.")?,
    }
    for (index, report) in overview.service_certificates.iter().enumerate() {
        if index > 0 {
            writeln!(terminal)?;
        }
        print_report(terminal, report)?;
    }
    if overview.nodes.iter().any(|node| node.checked.is_some()) {
        writeln!(terminal)?;
        print_nodes(terminal, &overview.nodes)?;
    }
    terminal.problems(&overview.problems)
}

fn print_nodes(terminal: &mut Terminal, nodes: &[agent::NodeReport]) -> io::Result<()> {
    let now = Timestamp::now();
    let when = |time: Option<Timestamp>| {
        plain(time.map_or("unknown".to_owned(), |time| duration::relative(time, now)))
    };
    let columns = [
        ("NODE", Fit::CutEnd),
        ("EXPIRES", Fit::Fixed),
        ("CERTIFICATE", Fit::CutEnd),
        ("CA EXPIRES", Fit::Omit),
        ("RENEWED", Fit::Fixed),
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
    table::print(terminal, columns, rows)
}

fn print_report(terminal: &mut Terminal, report: &ServiceCertificateReport) -> io::Result<()> {
    let status = &report.status;
    terminal.paint(Colour::Bold, &printable(&format!("{}/{}", report.namespace, report.name)))?;
    for condition in &status.conditions {
        let colour = match condition.status {
            ConditionStatus::True => Colour::Good,
            ConditionStatus::False => Colour::Bad,
            ConditionStatus::Unknown => Colour::Warning,
        };
        terminal.paint(
            colour,
            &printable(&format!("  {}={}", condition.kind, condition.status.as_str())),
        )?;
    }
    writeln!(terminal)?;
    // The table of consumers explains every other reason.
    for (reason, lead) in [
        (VerifiedReason::NoConsumers, "Nothing is proven yet"),
        (VerifiedReason::NoEndpoints, "Not proven"),
    ] {
        if let Some(verified) =
            status.condition(ConditionType::Verified).filter(|it| it.reason == reason.as_str())
        {
            writeln!(terminal, "{lead}: {}", printable(&verified.message))?;
        }
    }
    let Some((phase, since)) = status.phase.zip(status.since) else { return Ok(()) };
    print_phase(terminal, phase, since, &status.reason)?;
    print_certificates(terminal, status.authorities.iter().chain(&status.leaf))?;
    if !status.bundles.is_empty() {
        writeln!(terminal)?;
        let rows = status.bundles.iter().map(|bundle| {
            let (word, colour) =
                if bundle.injected { ("yes", Colour::Good) } else { ("no", Colour::Bad) };
            [plain(&bundle.name), (word.to_owned(), colour)]
        });
        table::print(terminal, [("CABUNDLE", Fit::CutStart), ("INJECTED", Fit::Fixed)], rows)?;
    }
    print_consumers(terminal, &status.consumers)
}
