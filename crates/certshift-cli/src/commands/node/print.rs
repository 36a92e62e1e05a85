//! Prints the results of `certshift node`, as tables or as JSON.

use std::io::Write;

use certshift_core::Problem;
use certshift_core::text::{count, printable};
use certshift_node::{Backup, CertificateRow, ChangeReport, CheckReport};
use serde_json::json;

use crate::output::table::{self, Fit, plain};
use crate::output::{ReportFormat, expiry};

pub(super) fn check_report(report: &CheckReport, output: ReportFormat) -> Result<(), Problem> {
    let columns = [
        ("NAME", Fit::CutEnd),
        ("EXPIRES", Fit::Fixed),
        ("ON", Fit::Omit),
        ("USED", Fit::Omit),
        ("STATUS", Fit::Fixed),
        ("RENEWED BY", Fit::Omit),
        ("SOURCE", Fit::CutStart),
    ];
    let cells = |CertificateRow { name, renewed_by, listing }: &CertificateRow| {
        let [expires, on, used, status] = expiry::cells(listing, report.now);
        [plain(name), expires, on, used, status, plain(renewed_by), plain(&listing.origin)]
    };
    output.print(report, |terminal| {
        table::print(terminal, columns, report.certificates.iter().map(cells))?;
        if let Some(phase) = report.cluster_phase {
            writeln!(terminal, "\nThe cluster's CAs or keys are being changed, in {phase}: see certshift cluster status")?;
        }
        terminal.problems(&report.problems)?;
        writeln!(terminal, "\nnot checked:")?;
        for subject in &report.not_checked {
            writeln!(terminal, "  {}", printable(subject))?;
        }
        let certificates = count(report.certificates.len(), "certificate");
        let problems = count(report.problems.len(), "problem");
        let scope = if report.live { "" } else { "; no process was looked at" };
        writeln!(terminal, "\n{certificates}, {problems}{scope}")
    })
}

pub(super) fn change_report(report: &ChangeReport, output: ReportFormat) -> Result<(), Problem> {
    output.print(report, |terminal| {
        terminal.problems(&report.problems)?;
        let files = count(report.changed.len() + report.edited.len(), "file");
        let changed = if report.dry_run { "to change" } else { "changed" };
        let restarts = count(report.restarted.len(), "restart");
        let problems = count(report.problems.len(), "problem");
        writeln!(terminal, "\n{files} {changed}, {restarts}, {problems}")
    })
}

pub(super) fn backups(backups: &[Backup], output: ReportFormat) -> Result<(), Problem> {
    let columns = [("BACKUP", Fit::Fixed), ("BEFORE", Fit::Fixed), ("FOLDER", Fit::CutStart)];
    let rows = backups.iter().map(|backup| {
        [plain(&backup.id), plain(&backup.index.before), plain(backup.path.display())]
    });
    output.print(&json!({ "backups": backups, "problems": [] }), |terminal| {
        table::print(terminal, columns, rows)
    })
}

/// `halt` is the failure that had halted the agents, if any.
pub(super) fn resumed(halt: Option<&Problem>, output: ReportFormat) -> Result<(), Problem> {
    output.print(&json!({ "resumed": halt.is_some(), "problems": [] }), |terminal| match halt {
        Some(halt) => {
            writeln!(terminal, "renewals go on, after the failure on {}", printable(&halt.source))
        }
        None => writeln!(terminal, "renewals were not halted"),
    })
}
