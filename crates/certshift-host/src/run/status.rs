//! `certshift status --config`: finding out from another process where a `run` stands.

use certshift_core::gate::Phase;
use certshift_core::rotation::{CaStore, Plan};
use certshift_core::{Certificate, Code, Problem, text};
use certshift_runtime::{FolderLock, record_file};
use jiff::Timestamp;

use super::config::Config;
use super::disk_state::DiskState;
use super::report::{Pending, RunReport};
use super::state_dir::status_file;
use super::state_file;

/// Returns what `run` last reported. If `run` is not running, or its report is behind the files,
/// the report is made from the files instead.
pub fn status(config: &Config) -> Result<RunReport, Problem> {
    let is_running = FolderLock::is_held(&config.state_dir);
    let store = require_store(config)?;
    let disk = DiskState::read(config, Some(store.clone()));

    if is_running && let Some(mut report) = up_to_date_report(config, &disk, &store) {
        // If `run` hangs, its report misses problems such as an expiry, so check the files too.
        let from_files = RunReport::new(config, &disk, &store, &Plan::default(), Timestamp::now());
        for problem in from_files.problems {
            problem.add_if_new(&mut report.problems);
        }
        report.problems.extend(config_edited_since_start(config, &disk));
        return Ok(report);
    }

    let plan = disk.plan_without_consumers(config);
    let mut report = RunReport::new(config, &disk, &store, &plan, Timestamp::now());
    report.running = is_running;
    if is_running {
        report.reason = "run has not reported on this yet".to_owned();
        report.pending = Pending::RunReport;
    } else {
        report.reason = "nothing is renewed or verified".to_owned();
        report.problems.push(not_running(config, "has no certshift run, so nothing is renewed"));
    }
    Ok(report)
}

/// Loads the CAs, and fails if `run` has never made one.
pub(super) fn require_store(config: &Config) -> Result<CaStore, Problem> {
    state_file::load(&config.state_dir)?.ok_or_else(|| not_running(config, "has no CA yet"))
}

pub(super) fn not_running(config: &Config, message: &str) -> Problem {
    let path = config.path.display().to_string();
    let fix = format!("start it: certshift run {}", text::shell_word(&path));
    Problem::new(Code::NotRunning, &path, message, fix)
}

/// Reads the report that `run` stored, unless it has fallen behind the files, as on a full disk.
fn up_to_date_report(config: &Config, disk: &DiskState, store: &CaStore) -> Option<RunReport> {
    let report: RunReport = record_file::read(&status_file(&config.state_dir)).ok().flatten()?;
    let reported_leaves = report.certificates.iter().map(|summary| summary.sha256);
    let has_same_leaves = reported_leaves.eq(disk.leaves().map(Certificate::fingerprint));
    (report.phase == store.phase && has_same_leaves).then_some(report)
}

/// Warns of a leaf that does not match the configuration. `run` would have reissued such a leaf, so
/// the file must have been edited after `run` read it at start-up.
fn config_edited_since_start(config: &Config, disk: &DiskState) -> Option<Problem> {
    let is_steady = disk.store.as_ref().is_some_and(|store| store.phase == Phase::Steady);
    if !is_steady || !disk.problems.is_empty() {
        return None;
    }
    let (_, wanted) = config.certificates.iter().enumerate().find(|(index, wanted)| {
        disk.leaf(*index).is_none_or(|leaf| !wanted.spec.describes(leaf))
    })?;
    let message = format!("asks for another certificate in {} than run has issued", wanted.name);
    let fix = "restart certshift run, which reads this file only then";
    Some(Problem::new(Code::Stale, config.path.display(), message, fix).warning())
}
