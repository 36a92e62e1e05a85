//! `certshift status` for one `ClusterAuthority`. What holds a rotation comes first.

use std::io::{self, Write};

use certshift_core::text::{count, printable};
use certshift_kube::cluster_authority::Counts;
use certshift_kube::conditions::{ConditionStatus, ConditionType, HasConditions};
use certshift_operator::authorities::ClusterAuthorityReport;

use super::resource::{print_bundles, print_heading};
use super::rotation::{print_certificates, print_consumers, print_phase};
use crate::output::Terminal;

/// The consumers' table names the rest, as far as the status has them.
const NAMED_HOLDS: usize = 10;

pub(super) fn print_authority(
    terminal: &mut Terminal,
    report: &ClusterAuthorityReport,
) -> io::Result<()> {
    let status = &report.status;
    print_heading(terminal, &format!("clusterauthority/{}", report.name), status)?;
    let Some((phase, since)) = status.phase.zip(status.since) else { return Ok(()) };
    print_phase(terminal, phase, since, &status.reason)?;
    let Counts { namespaces, certificates, held_by, current_pods, unverified_pods, stale_pods } =
        status.counts;
    if held_by > 0 {
        writeln!(terminal, "Held by:")?;
        for name in status.held_by.iter().take(NAMED_HOLDS) {
            writeln!(terminal, "  {}", printable(name))?;
        }
        if held_by > NAMED_HOLDS {
            writeln!(terminal, "  and {} more", held_by - NAMED_HOLDS)?;
        }
        writeln!(terminal)?;
    }
    let (certificates, namespaces) =
        (count(certificates, "certificate"), count(namespaces, "namespace"));
    writeln!(
        terminal,
        "{certificates} and the ConfigMap {} in {namespaces}.",
        printable(&report.config_map)
    )?;
    writeln!(
        terminal,
        "Pods: {stale_pods} stale, {unverified_pods} unverified, {current_pods} current."
    )?;
    let isolation = status.condition(ConditionType::NamesIsolated);
    if let Some(condition) = isolation.filter(|it| it.status != ConditionStatus::True) {
        writeln!(terminal, "Note: {}.", printable(&condition.message))?;
    }
    writeln!(terminal)?;
    print_certificates(terminal, status.authorities.iter())?;
    let unwritten: Vec<_> = status.bundles.iter().filter(|it| !it.injected).cloned().collect();
    print_bundles(terminal, "BUNDLE", &unwritten)?;
    print_consumers(terminal, &status.consumers)
}
