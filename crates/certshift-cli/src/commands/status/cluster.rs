//! `certshift status` for the custom resources and the control-plane nodes of a cluster.

use std::io::{self, Write};

use certshift_agent as agent;
use certshift_core::text::printable;
use certshift_core::{Code, Problem, duration};
use certshift_kube::{ApiClient, Kind};
use certshift_operator::authorities::{self, ClusterAuthorityReport};
use certshift_operator::certificates::{self, ServiceCertificateReport};
use jiff::Timestamp;
use serde::Serialize;

use super::authority::print_authority;
use super::resource::{print_bundles, print_heading};
use super::rotation::{print_certificates, print_consumers, print_phase};
use crate::exit::Exit;
use crate::output::table::{self, Fit, plain};
use crate::output::{ReportFormat, Terminal};

#[derive(Default, Serialize)]
struct Overview {
    cluster_authorities: Vec<ClusterAuthorityReport>,
    service_certificates: Vec<ServiceCertificateReport>,
    nodes: Vec<agent::NodeReport>,
    problems: Vec<Problem>,
}

/// What is shown. The last two include the nodes.
#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    Certificate { namespace: &'a str, name: &'a str },
    Authority(&'a str),
    Namespace(&'a str),
    Cluster,
}

pub(super) async fn show(
    client: &ApiClient,
    scope: Scope<'_>,
    output: ReportFormat,
) -> Result<Exit, Problem> {
    let overview = overview(client, scope).await?;
    output.print(&overview, |terminal| print_overview(terminal, &overview, scope))?;
    Ok(Exit::after_report(&overview.problems))
}

async fn overview(client: &ApiClient, scope: Scope<'_>) -> Result<Overview, Problem> {
    let missing = |object| {
        Problem::new(Code::NotFound, object, "does not exist", "list them with certshift status -A")
    };
    let mut overview = Overview::default();
    match scope {
        Scope::Certificate { namespace, name } => {
            let found = certificates::list(client, Some(namespace))
                .await?
                .into_iter()
                .find(|it| it.name == name);
            overview.service_certificates.push(
                found.ok_or_else(|| missing(Kind::ServiceCertificate.named(namespace, name)))?,
            );
        }
        Scope::Authority(name) => {
            let found = authorities::list(client).await?.into_iter().find(|it| it.name == name);
            overview
                .cluster_authorities
                .push(found.ok_or_else(|| missing(Kind::ClusterAuthority.named("", name)))?);
        }
        Scope::Namespace(namespace) => {
            overview.service_certificates = certificates::list(client, Some(namespace)).await?;
            (overview.nodes, overview.problems) = agent::list_nodes(client).await?;
            if overview.service_certificates.is_empty() {
                overview.problems.extend(client.require_namespace(namespace).await.err());
            }
        }
        Scope::Cluster => {
            overview.service_certificates = certificates::list(client, None).await?;
            (overview.nodes, overview.problems) = agent::list_nodes(client).await?;
            match authorities::list(client).await {
                // A role that lists ServiceCertificates need not list these too.
                Err(error) if error.is_forbidden() => {}
                found => overview.cluster_authorities = found?,
            }
        }
    }
    overview
        .problems
        .extend(overview.service_certificates.iter().flat_map(|it| it.status.problems.clone()));
    for problem in overview.cluster_authorities.iter().flat_map(|it| it.status.problems.clone()) {
        problem.add_if_new(&mut overview.problems);
    }
    Ok(overview)
}

fn print_overview(
    terminal: &mut Terminal,
    overview: &Overview,
    scope: Scope<'_>,
) -> io::Result<()> {
    for report in &overview.cluster_authorities {
        print_authority(terminal, report)?;
        if matches!(scope, Scope::Cluster) {
            writeln!(terminal)?;
        }
    }
    match scope {
        _ if !overview.service_certificates.is_empty() => {}
        Scope::Namespace(namespace) => writeln!(
            terminal,
            "No ServiceCertificate in namespace {}; -A looks in all.",
            printable(namespace)
        )?,
        Scope::Cluster => writeln!(terminal, "No ServiceCertificate.")?,
        Scope::Certificate { .. } | Scope::Authority(_) => {}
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
    print_heading(terminal, &format!("{}/{}", report.namespace, report.name), status)?;
    let Some((phase, since)) = status.phase.zip(status.since) else { return Ok(()) };
    print_phase(terminal, phase, since, &status.reason)?;
    print_certificates(terminal, status.authorities.iter().chain(&status.leaf))?;
    print_bundles(terminal, "CABUNDLE", &status.bundles)?;
    print_consumers(terminal, &status.consumers)
}
