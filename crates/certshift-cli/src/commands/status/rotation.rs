//! The parts of a rotation's status that look the same for `run` and for a `ServiceCertificate`.

use std::io::{self, Write};
use std::time::Duration;

use certshift_core::gate::{Basis, Evidence, Phase, Verdict};
use certshift_core::text::printable;
use certshift_core::{CertificateSummary, duration};
use jiff::Timestamp;

use crate::output::expiry::lifetime_bar;
use crate::output::table::{self, Fit, plain};
use crate::output::{Colour, Terminal};

pub(super) fn print_phase(
    terminal: &mut Terminal,
    phase: Phase,
    since: Timestamp,
    reason: &str,
) -> io::Result<()> {
    terminal.paint(
        if phase == Phase::Steady { Colour::Good } else { Colour::Warning },
        &phase.to_string(),
    )?;
    let age = Duration::from_secs(duration::between(since, Timestamp::now()).as_secs());
    writeln!(terminal, " for {}: {}\n", duration::format(age), printable(reason))
}

pub(super) fn print_certificates<'a>(
    terminal: &mut Terminal,
    records: impl Iterator<Item = &'a CertificateSummary> + Clone,
) -> io::Result<()> {
    let now = Timestamp::now();
    let columns = [
        ("EXPIRES", Fit::Fixed),
        ("USED", Fit::Omit),
        ("SUBJECT", Fit::CutEnd),
        ("ISSUER", Fit::Omit),
        ("SOURCE", Fit::CutStart),
    ];
    let rows = records.map(|record| {
        [
            plain(duration::relative(record.not_after, now)),
            plain(lifetime_bar(record.validity(), now)),
            plain(&record.subject),
            plain(&record.issuer),
            plain(&record.source),
        ]
    });
    table::print(terminal, columns, rows)
}

pub(super) fn print_consumers(terminal: &mut Terminal, consumers: &[Verdict]) -> io::Result<()> {
    if consumers.is_empty() {
        return Ok(());
    }
    writeln!(terminal)?;
    let rows = consumers.iter().map(|verdict| {
        let colour = match verdict.evidence {
            Evidence::Current => Colour::Good,
            Evidence::Unverified => Colour::Warning,
            Evidence::Stale => Colour::Bad,
        };
        [
            plain(&verdict.name),
            (verdict.evidence.as_str().to_owned(), colour),
            plain(verdict.basis.map_or("-", Basis::as_str)),
            plain(&verdict.detail),
        ]
    });
    table::print(
        terminal,
        [
            ("CONSUMER", Fit::CutStart),
            ("EVIDENCE", Fit::Fixed),
            ("BASIS", Fit::Fixed),
            ("DETAIL", Fit::CutEnd),
        ],
        rows,
    )
}
