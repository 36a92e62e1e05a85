//! `certshift status`.

mod cluster;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use certshift_core::CertificateSummary;
use certshift_core::gate::{Evidence, Phase, Verdict};
use certshift_core::text::printable;
use certshift_core::{Problem, duration};
use certshift_host::run::{self, Config, Report};
use jiff::Timestamp;

use crate::args::{KUBECTL, Kubectl, ReportFormat};
use crate::output::{Colour, Screen};
use crate::table::{self, Fit, plain};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A ServiceCertificate, or secret/NAME or configmap/NAME to see who uses it [default: all]
    #[arg(value_name = "NAME")]
    name: Option<String>,

    /// The configuration of a `certshift run`, in place of a cluster
    #[arg(long, value_name = "CONFIG", conflicts_with_all = KUBECTL, conflicts_with = "name")]
    config: Option<PathBuf>,

    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: ReportFormat,

    #[command(flatten)]
    kubectl: Kubectl,

    /// Every namespace
    #[arg(short = 'A', long, conflicts_with_all = ["namespace", "name", "config"], help_heading = "The cluster")]
    all_namespaces: bool,
}

pub(crate) async fn run(args: &Args) -> Result<u8, Problem> {
    let shown = match &args.config {
        Some(path) => run::status(&Config::load(path)?).and_then(|report| {
            args.output.print(&report, |screen| print_table(screen, &report))?;
            Ok(crate::exit_status(&report.problems))
        }),
        None => cluster::show(args).await,
    };
    args.output.or_print_problem(shown)
}

fn print_table(screen: &mut Screen, report: &Report) -> io::Result<()> {
    print_phase(screen, report.phase, report.since, &report.reason)?;
    print_certificates(screen, report.authorities.iter().chain(&report.certificates))?;
    print_consumers(screen, &report.consumers)?;
    if report.consumers.is_empty() && report.running {
        writeln!(screen, "\nNo consumer is known, so nothing is proven: set verify or on-change.")?;
    }
    screen.problems(&report.problems)
}

fn print_phase(
    screen: &mut Screen,
    phase: Phase,
    since: Timestamp,
    reason: &str,
) -> io::Result<()> {
    screen.paint(
        if phase == Phase::Steady { Colour::Good } else { Colour::Warning },
        &phase.to_string(),
    )?;
    let age = Duration::from_secs(duration::between(since, Timestamp::now()).as_secs());
    writeln!(screen, " for {}: {}\n", duration::format(age), printable(reason))
}

fn print_certificates<'a>(
    screen: &mut Screen,
    records: impl Iterator<Item = &'a CertificateSummary> + Clone,
) -> io::Result<()> {
    let now = Timestamp::now();
    let columns = [
        ("EXPIRES", Fit::Nothing),
        ("USED", Fit::Itself),
        ("SUBJECT", Fit::End),
        ("ISSUER", Fit::Itself),
        ("SOURCE", Fit::Start),
    ];
    let rows = records.map(|record| {
        [
            plain(duration::relative(record.not_after, now)),
            plain(table::bar(record.validity(), now)),
            plain(&record.subject),
            plain(&record.issuer),
            plain(&record.source),
        ]
    });
    table::print(screen, columns, rows)
}

fn print_consumers(screen: &mut Screen, consumers: &[Verdict]) -> io::Result<()> {
    if consumers.is_empty() {
        return Ok(());
    }
    writeln!(screen)?;
    let rows = consumers.iter().map(|verdict| {
        let colour = match verdict.evidence {
            Evidence::Current => Colour::Good,
            Evidence::Unverified => Colour::Warning,
            Evidence::Stale => Colour::Bad,
        };
        [
            plain(&verdict.name),
            (verdict.evidence.as_str().to_owned(), colour),
            plain(&verdict.detail),
        ]
    });
    table::print(
        screen,
        [("CONSUMER", Fit::Start), ("EVIDENCE", Fit::Nothing), ("DETAIL", Fit::End)],
        rows,
    )
}
