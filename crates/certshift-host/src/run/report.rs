//! Where `run` stands, for `status`, `rotate --wait` and the admin endpoint.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use certshift_core::CertificateSummary;
use certshift_core::gate::{Evidence, Phase, Verdict};
use certshift_core::record::Record;
use certshift_core::rotation::CaStore;
use certshift_core::rotation::Plan;
use certshift_core::{Code, Problem};
use certshift_files::lock;
use certshift_runtime::Metrics;
use certshift_runtime::RotationCounters;
use certshift_runtime::RotationMetrics;
use certshift_runtime::admin::AdminSource;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Config;
use super::certificate_folder::CERTIFICATE;
use super::disk_state::Site;
use super::state_file;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// Whether a `run` holds the state.
    pub running: bool,
    pub phase: Phase,
    pub since: Timestamp,
    pub reason: String,
    /// What holds the CA rotation up.
    pub held_by: Vec<String>,
    /// The consumers that do not have the newest leaf yet.
    pub pending: Vec<String>,
    /// Oldest first.
    pub authorities: Vec<CertificateSummary>,
    pub certificates: Vec<CertificateSummary>,
    pub consumers: Vec<Verdict>,
    pub problems: Vec<Problem>,
}

impl Record for Report {
    const VERSION: u32 = 1;
}

pub(super) fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("status.json")
}

impl Report {
    pub(super) fn new(
        config: &Config,
        site: &Site,
        store: &CaStore,
        plan: &Plan,
        now: Timestamp,
    ) -> Self {
        let mut problems = site.problems.clone();
        let mut certificates = Vec::new();
        for (index, certificate) in config.certificates.iter().enumerate() {
            let source = certificate.dir.join(CERTIFICATE).display().to_string();
            problems.extend(site.leaf(index).and_then(|leaf| leaf.date_problem(&source, now)));
            certificates.extend(site.leaf(index).map(|leaf| CertificateSummary::new(source, leaf)));
        }
        for held in plan.consumers.iter().filter(|verdict| {
            plan.held_by.contains(&verdict.name) && verdict.evidence == Evidence::Unverified
        }) {
            let fix = "give its certificate an on-change command, or set unverified = \"soak\"";
            problems.push(
                Problem::new(
                    Code::Unverified,
                    &held.name,
                    format!("holds the rotation: it {}", held.detail),
                    fix,
                )
                .warning(),
            );
        }
        let state_file = state_file::path(&config.state_dir).display().to_string();
        Self {
            running: true,
            phase: store.phase,
            since: store.since,
            reason: plan.reason.clone(),
            held_by: plan.held_by.clone(),
            pending: Vec::new(),
            authorities: store
                .all()
                .map(|ca| CertificateSummary::new(&state_file, &ca.certificate))
                .collect(),
            certificates,
            consumers: plan.consumers.clone(),
            problems,
        }
    }
}

/// The latest report, shared with the admin endpoint.
#[derive(Default)]
pub(super) struct Published {
    pub(super) report: Mutex<Option<Report>>,
    pub(super) counters: RotationCounters,
}

impl AdminSource for Published {
    fn not_ready_reason(&self) -> Option<String> {
        let Some(report) = &*lock(&self.report) else { return Some("starting".to_owned()) };
        report.problems.iter().find(|problem| problem.code == Code::Expired).map(Problem::summary)
    }

    fn problems(&self) -> Vec<Problem> {
        lock(&self.report).iter().flat_map(|report| report.problems.clone()).collect()
    }

    fn status(&self, status: &mut Map<String, Value>) {
        if let Value::Object(fields) = json!(*lock(&self.report)) {
            status.extend(fields);
        }
    }

    fn metrics(&self, metrics: &mut Metrics) {
        self.counters.metrics(metrics);
        let Some(report) = &*lock(&self.report) else { return };
        let standing = RotationMetrics {
            phase: report.phase,
            since: report.since,
            held: report.held_by.len(),
            consumers: &report.consumers,
            leaves: &report.certificates,
            authorities: &report.authorities,
        };
        standing.metrics(&[], metrics);
    }
}
