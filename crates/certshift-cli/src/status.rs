//! `certshift status`.

use std::io::{self, Write};
use std::path::PathBuf;

use certshift_core::rotation::{Evidence, Phase};
use certshift_core::text::printable;
use certshift_core::{Problem, duration};
use certshift_host::run::{self, Config, Report};
use jiff::Timestamp;

use crate::args::ReportFormat;
use crate::output::{Colour, Screen, with_screen};
use crate::table::{self, Fit, plain};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The configuration of a `certshift run`
    #[arg(long, value_name = "CONFIG")]
    config: PathBuf,

    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: ReportFormat,
}

pub(crate) fn run(args: &Args) -> Result<u8, Problem> {
    let report = run::status(&Config::load(&args.config)?);
    with_screen(|screen| match (args.output, &report) {
        (ReportFormat::Table, Ok(report)) => print_table(screen, report, Timestamp::now()),
        (ReportFormat::Table, Err(_)) => Ok(()),
        (ReportFormat::Json, Ok(report)) => screen.json(report),
        (ReportFormat::Json, Err(problem)) => {
            screen.json(&serde_json::json!({ "problems": [problem] }))
        }
    })?;
    Ok(crate::exit_status(&report?.problems))
}

fn print_table(screen: &mut Screen, report: &Report, now: Timestamp) -> io::Result<()> {
    screen.paint(
        if report.phase == Phase::Steady { Colour::Good } else { Colour::Warning },
        &report.phase.to_string(),
    )?;
    let age = duration::between(report.since, now).as_secs();
    writeln!(
        screen,
        " for {}: {}\n",
        duration::format(std::time::Duration::from_secs(age)),
        printable(&report.reason)
    )?;

    let columns = [
        ("EXPIRES", Fit::Nothing),
        ("USED", Fit::Itself),
        ("SUBJECT", Fit::End),
        ("ISSUER", Fit::Itself),
        ("SOURCE", Fit::Start),
    ];
    let rows = report.authorities.iter().chain(&report.certificates).map(|record| {
        let (expires, used) =
            (duration::relative(record.not_after, now), table::bar(record.validity(), now));
        [
            plain(expires),
            plain(used),
            plain(&record.subject),
            plain(&record.issuer),
            plain(&record.source),
        ]
    });
    table::print(screen, columns, rows)?;

    if !report.consumers.is_empty() {
        writeln!(screen)?;
        let rows = report.consumers.iter().map(|verdict| {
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
        )?;
    } else if report.running {
        writeln!(screen, "\nNo consumer is known, so nothing is proven: set verify or on-change.")?;
    }
    screen.problems(&report.problems)
}
