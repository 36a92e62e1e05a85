//! What `run` shows on the admin endpoint.

use std::sync::Mutex;

use certshift_core::{Code, Problem};
use certshift_files::lock;
use certshift_runtime::admin::AdminSource;
use certshift_runtime::{Metrics, RotationCounters, RotationMetrics};
use serde_json::{Map, Value, json};

use super::report::RunReport;

/// The latest report and the counters, which the reconciler writes and the admin endpoint reads.
#[derive(Default)]
pub(super) struct SharedStatus {
    report: Mutex<Option<RunReport>>,
    pub(super) counters: RotationCounters,
}

impl SharedStatus {
    pub(super) fn set_report(&self, report: RunReport) {
        *lock(&self.report) = Some(report);
    }
}

impl AdminSource for SharedStatus {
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
        let rotation = RotationMetrics {
            phase: report.phase,
            since: report.since,
            held: report.held_by.len(),
            consumers: &report.consumers,
            leaves: &report.certificates,
            authorities: &report.authorities,
        };
        rotation.metrics(&[], metrics);
    }
}
