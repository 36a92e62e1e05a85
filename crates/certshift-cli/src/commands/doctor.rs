//! `certshift doctor`.

use std::io::{self, Write};
use std::path::PathBuf;

use certshift_core::text::{count, printable};
use certshift_core::{Code, Problem};
use certshift_doctor::{self as doctor, Diagnosis, Report, Request, Safety, State};
use serde_json::json;

use crate::exit::Exit;
use crate::flags::ClusterFlags;
use crate::output::ReportFormat;
use crate::output::{Colour, Terminal};

#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("Only what calls a Service in this namespace [default: all]")))]
pub(crate) struct Args {
    /// A webhook, its configuration, an APIService, a CRD, or a Service that one calls [default: all]
    #[arg(value_name = "NAME")]
    name: Option<String>,

    /// Use the objects in this manifest for the server-side dry runs
    #[arg(long, value_name = "FILE")]
    dry_run_file: Option<PathBuf>,

    /// Dial Pod addresses and URLs from this machine, in place of a port-forward
    #[arg(long)]
    direct: bool,

    /// Give the likely causes of this error, with no cluster
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["name", "dry_run_file", "direct"])]
    explain: Option<String>,

    /// Format of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: ReportFormat,

    #[command(flatten)]
    kubectl: ClusterFlags,
}

pub(crate) async fn run(args: Args) -> Result<Exit, Problem> {
    let result = match &args.explain {
        Some(error) => explain(error, args.output),
        None => examine(&args).await,
    };
    args.output.or_print_problem(result)
}

fn explain(error: &str, output: ReportFormat) -> Result<Exit, Problem> {
    let causes = doctor::explain(error);
    if causes.is_empty() {
        let fix = "paste the whole error, or run certshift doctor against the cluster";
        return Err(Problem::new(
            Code::NotFound,
            "that text",
            "has no part that certshift knows",
            fix,
        ));
    }
    output.print(&json!({ "causes": causes, "problems": [] }), |terminal| {
        causes.iter().try_for_each(|each| {
            terminal.paint(Colour::Bold, each.code.as_str())?;
            writeln!(
                terminal,
                ": {}\n  sign: {}\n  fix: {}",
                each.cause,
                each.text.replace('*', "…"),
                each.fix
            )
        })
    })?;
    Ok(Exit::Success)
}

async fn examine(args: &Args) -> Result<Exit, Problem> {
    let (cluster, _) = args.kubectl.connect().await?;
    let request = Request {
        name: args.name.clone(),
        namespace: args.kubectl.namespace.clone(),
        direct: args.direct,
        dry_run_file: args.dry_run_file.clone(),
    };
    let report = doctor::examine(&cluster, &request).await?;
    args.output.print(&report, |terminal| print_report(terminal, &report))?;
    Ok(Exit::after_report(&report.problems))
}

fn print_report(terminal: &mut Terminal, report: &Report) -> io::Result<()> {
    for diagnosis in &report.webhooks {
        print_hops(terminal, diagnosis)?;
        for finding in report.problems.iter().filter(|it| it.problem.source == diagnosis.name) {
            terminal.problems(std::slice::from_ref(&finding.problem))?;
            if let Some(error) = &finding.api_server_error {
                writeln!(terminal, "  users see: {}", printable(error))?;
            }
        }
        writeln!(terminal)?;
    }
    let is_general = |problem: &Problem| report.webhooks.iter().all(|it| it.name != problem.source);
    let general: Vec<_> =
        report.problems.iter().map(|it| it.problem.clone()).filter(is_general).collect();
    terminal.problems(&general)?;
    let hops = report.webhooks.iter().flat_map(|it| &it.hops);
    let unchecked = count(hops.filter(|hop| hop.state == State::NotChecked).count(), "hop");
    let (webhooks, problems) =
        (count(report.webhooks.len(), "webhook"), count(report.problems.len(), "problem"));
    writeln!(terminal, "{webhooks}, {problems}, {unchecked} not checked")
}

fn print_hops(terminal: &mut Terminal, diagnosis: &Diagnosis) -> io::Result<()> {
    terminal.paint(Colour::Bold, &printable(&diagnosis.name))?;
    let policy = diagnosis
        .failure_policy
        .as_ref()
        .map(|it| format!(", failurePolicy: {it}"))
        .unwrap_or_default();
    writeln!(terminal, "\n  calls {}{policy}", printable(&diagnosis.calls))?;
    let mut endpoint = None;
    for hop in &diagnosis.hops {
        if let Some(name) = hop.endpoint.as_ref().filter(|name| endpoint != Some(*name)) {
            writeln!(terminal, "  {:13}{}", "", printable(name))?;
        }
        endpoint = hop.endpoint.as_ref();
        let (word, colour) = match hop.state {
            State::Passed => ("passed", Colour::Good),
            State::Failed => ("FAILED", Colour::Bad),
            State::NotChecked => ("not checked", Colour::Warning),
        };
        terminal.paint(colour, &format!("  {word:13}"))?;
        let name = format!("{}{}", if endpoint.is_some() { "  " } else { "" }, hop.hop);
        writeln!(terminal, "{name:15}{}", printable(&hop.detail))?;
    }
    let Some(verdict) = &diagnosis.verdict else { return Ok(()) };
    let (word, colour) = match verdict.fail_is {
        Safety::Safe => ("safe", Colour::Good),
        Safety::NotSafe => ("not safe", Colour::Bad),
        Safety::Unknown => ("not known to be safe", Colour::Warning),
    };
    write!(terminal, "  Setting Fail is ")?;
    terminal.paint(colour, word)?;
    writeln!(terminal, ": {}", printable(&verdict.reason))
}
