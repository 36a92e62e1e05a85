//! The arguments of `certshift doctor`, and the printing of its report.

use std::io::{self, Write};
use std::path::PathBuf;

use certshift_core::text::{count, printable};
use certshift_core::{Code, Problem};
use certshift_doctor::{
    self as doctor, Diagnosis, DialMode, DoctorOptions, DoctorProblem, DoctorReport,
    FailurePolicyAdvice, HopState, KnownError, Safety,
};
use serde::Serialize;

use crate::exit::Exit;
use crate::flags::ClusterFlags;
use crate::output::{Colour, ReportFormat, Terminal};

#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("Check only webhooks that call a Service in this namespace [default: all]")))]
pub(crate) struct Args {
    /// Name of a webhook, a webhook configuration, an APIService, a CRD, or a Service that one of them calls [default: all]
    #[arg(value_name = "NAME")]
    name: Option<String>,

    /// Use the objects in this manifest for the server-side dry runs
    #[arg(long, value_name = "FILE")]
    dry_run_file: Option<PathBuf>,

    /// Connect to Pod addresses and URLs from this machine instead of using a port-forward
    #[arg(long)]
    direct: bool,

    /// List the likely causes of this API server error, without contacting a cluster
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["name", "dry_run_file", "direct"])]
    explain: Option<String>,

    /// Format of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: ReportFormat,

    #[command(flatten)]
    cluster: ClusterFlags,
}

/// The JSON output of `--explain`.
#[derive(Serialize)]
struct Explanation<'a> {
    causes: &'a [KnownError],
    /// This is always empty. Every JSON report has the field.
    problems: [Problem; 0],
}

pub(crate) async fn run(args: Args) -> Result<Exit, Problem> {
    let result = match &args.explain {
        Some(error) => explain(error, args.output),
        None => diagnose(&args).await,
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
    let explanation = Explanation { causes: &causes, problems: [] };
    output.print(&explanation, |terminal| print_causes(terminal, &causes))?;
    Ok(Exit::Success)
}

async fn diagnose(args: &Args) -> Result<Exit, Problem> {
    let (client, _) = args.cluster.connect().await?;
    let options = DoctorOptions {
        name: args.name.clone(),
        namespace: args.cluster.namespace.clone(),
        dial_mode: if args.direct { DialMode::Direct } else { DialMode::PortForward },
        dry_run_file: args.dry_run_file.clone(),
    };
    let report = doctor::run(&client, &options).await?;
    args.output.print(&report, |terminal| print_report(terminal, &report))?;
    Ok(Exit::after_report(&report.problems))
}

fn print_causes(terminal: &mut Terminal, causes: &[KnownError]) -> io::Result<()> {
    for KnownError { text, code, cause, fix, .. } in causes {
        terminal.paint(Colour::Bold, code.as_str())?;
        writeln!(terminal, ": {cause}\n  sign: {}\n  fix: {fix}", text.replace('*', "…"))?;
    }
    Ok(())
}

fn print_report(terminal: &mut Terminal, report: &DoctorReport) -> io::Result<()> {
    for diagnosis in &report.webhooks {
        print_diagnosis(terminal, diagnosis)?;
        let problems = report.problems.iter().filter(|it| it.problem.source == diagnosis.name);
        for DoctorProblem { problem, api_server_error } in problems {
            terminal.problems(std::slice::from_ref(problem))?;
            if let Some(error) = api_server_error {
                writeln!(terminal, "  users see: {}", printable(error))?;
            }
        }
        writeln!(terminal)?;
    }
    // Some problems belong to no webhook, such as a kind that the user may not list.
    let is_general = |problem: &Problem| report.webhooks.iter().all(|it| it.name != problem.source);
    let general: Vec<_> =
        report.problems.iter().map(|it| it.problem.clone()).filter(is_general).collect();
    terminal.problems(&general)?;

    let webhooks = count(report.webhooks.len(), "webhook");
    let problems = count(report.problems.len(), "problem");
    let hops = report.webhooks.iter().flat_map(|diagnosis| &diagnosis.hops);
    let unchecked = count(hops.filter(|hop| hop.state == HopState::NotChecked).count(), "hop");
    writeln!(terminal, "{webhooks}, {problems}, {unchecked} not checked")
}

fn print_diagnosis(terminal: &mut Terminal, diagnosis: &Diagnosis) -> io::Result<()> {
    terminal.paint(Colour::Bold, &printable(&diagnosis.name))?;
    let policy = diagnosis.failure_policy.map(|policy| format!(", failurePolicy: {policy}"));
    writeln!(terminal, "\n  calls {}{}", printable(&diagnosis.calls), policy.unwrap_or_default())?;
    // The hops of a backend are indented under its name.
    let mut current_backend = None;
    for hop in &diagnosis.hops {
        if let Some(backend) = &hop.backend
            && current_backend != Some(backend)
        {
            writeln!(terminal, "  {:13}{}", "", printable(backend))?;
        }
        current_backend = hop.backend.as_ref();
        let (word, colour) = match hop.state {
            HopState::Passed => ("passed", Colour::Good),
            HopState::Failed => ("FAILED", Colour::Bad),
            HopState::NotChecked => ("not checked", Colour::Warning),
        };
        terminal.paint(colour, &format!("  {word:13}"))?;
        let indent = if hop.backend.is_some() { "  " } else { "" };
        let name = format!("{indent}{}", hop.name);
        writeln!(terminal, "{name:15}{}", printable(&hop.detail))?;
    }
    diagnosis.advice.as_ref().map_or(Ok(()), |advice| print_advice(terminal, advice))
}

fn print_advice(terminal: &mut Terminal, advice: &FailurePolicyAdvice) -> io::Result<()> {
    let (word, colour) = match advice.fail_is {
        Safety::Safe => ("safe", Colour::Good),
        Safety::NotSafe => ("not safe", Colour::Bad),
        Safety::Unknown => ("not known to be safe", Colour::Warning),
    };
    write!(terminal, "  Setting Fail is ")?;
    terminal.paint(colour, word)?;
    writeln!(terminal, ": {}", printable(&advice.reason))
}
