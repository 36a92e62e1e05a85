//! The arguments of `certshift doctor`, and the output of `--explain`.

mod report;

use std::io::{self, Write};
use std::path::PathBuf;

use certshift_core::{Code, Problem};
use certshift_doctor::{self as doctor, DialMode, DoctorOptions, KnownError};
use serde::Serialize;

use crate::exit::Exit;
use crate::flags::ClusterFlags;
use crate::output::{Colour, ReportFormat, Terminal};

#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("Check only webhooks that call a Service in this namespace [default: all]")))]
pub(crate) struct Args {
    /// Name of a webhook, a webhook configuration, an APIService, a CRD, or a Service that one of
    /// them calls [default: all]
    #[arg(value_name = "NAME")]
    name: Option<String>,

    /// Test webhooks with server-side dry runs of the objects in this manifest. Use it when doctor
    /// finds no object that matches a webhook
    #[arg(long, value_name = "FILE")]
    dry_run_file: Option<PathBuf>,

    /// Connect to Pod addresses from this machine instead of using a port-forward. A webhook that
    /// is called by URL is contacted only with this flag
    #[arg(long)]
    direct: bool,

    /// List the likely causes of this API server error, without contacting a cluster
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["name", "dry_run_file", "direct"])]
    explain: Option<String>,

    /// Show every step of the API server's call to each webhook, with details
    #[arg(short, long)]
    verbose: bool,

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
    args.output.print(&report, |terminal| {
        if args.verbose {
            report::print_verbose(terminal, &report)
        } else {
            report::print_brief(terminal, &report)
        }
    })?;
    Ok(Exit::after_report(&report.problems))
}

fn print_causes(terminal: &mut Terminal, causes: &[KnownError]) -> io::Result<()> {
    for KnownError { text, code, cause, fix, .. } in causes {
        terminal.paint(Colour::Bold, code.as_str())?;
        writeln!(terminal, ": {cause}\n  sign: {}\n  fix: {fix}", text.replace('*', "…"))?;
    }
    Ok(())
}
