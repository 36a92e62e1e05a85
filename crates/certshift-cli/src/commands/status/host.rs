//! `certshift status --config`, for a `run` on this machine.

use std::io::{self, Write};

use certshift_core::Problem;
use certshift_host::run::{self, Config, RunReport};

use super::rotation::{print_certificates, print_consumers, print_phase};
use crate::exit::Exit;
use crate::output::{ReportFormat, Terminal};

pub(super) fn show(config: &Config, output: ReportFormat) -> Result<Exit, Problem> {
    let report = run::status(config)?;
    output.print(&report, |terminal| print_table(terminal, &report))?;
    Ok(Exit::after_report(&report.problems))
}

fn print_table(terminal: &mut Terminal, report: &RunReport) -> io::Result<()> {
    print_phase(terminal, report.phase, report.since, &report.reason)?;
    print_certificates(terminal, report.authorities.iter().chain(&report.certificates))?;
    print_consumers(terminal, &report.consumers)?;
    if report.consumers.is_empty() && report.running {
        writeln!(
            terminal,
            "\nNo consumer is known, so nothing is proven: set verify or on-change."
        )?;
    }
    terminal.problems(&report.problems)
}
