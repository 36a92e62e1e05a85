//! The agent's part of the admin endpoint.

use std::sync::Mutex;

use certshift_core::Problem;
use certshift_node::{Outcome, Report};
use certshift_runtime::Metrics;
use certshift_runtime::admin::AdminSource;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json};

use certshift_files::lock;

#[derive(Default)]
pub(crate) struct Vitals(Mutex<State>);

#[derive(Default, Serialize)]
struct State {
    certificates: Vec<Expiry>,
    earliest_expiry: Option<Timestamp>,
    last_renewal: Option<Timestamp>,
    halted: bool,
    renewals: u64,
    failed_renewals: u64,
    #[serde(skip)]
    problems: Vec<Problem>,
}

#[derive(Serialize)]
struct Expiry {
    name: &'static str,
    renewed_by: &'static str,
    expires: Timestamp,
}

impl Vitals {
    pub(crate) fn show(
        &self,
        report: Option<&Report>,
        problems: Vec<Problem>,
        last_renewal: Option<Timestamp>,
    ) {
        let mut state = lock(&self.0);
        (state.problems, state.last_renewal) = (problems, last_renewal);
        let Some(report) = report else { return };
        state.earliest_expiry =
            super::publisher::earliest(report).map(|listed| listed.entry.expires);
        state.certificates.clear();
        // A CA file may hold several, and the report has the earliest first.
        for listed in &report.certificates {
            if state.certificates.iter().all(|known| known.name != listed.name) {
                state.certificates.push(Expiry {
                    name: listed.name,
                    renewed_by: listed.renewed_by,
                    expires: listed.entry.expires,
                });
            }
        }
    }

    pub(crate) fn count(&self, outcome: &Outcome) {
        let mut state = lock(&self.0);
        if outcome.has_failed() { state.failed_renewals += 1 } else { state.renewals += 1 }
    }

    pub(crate) fn note_halt(&self, is_halted: bool) {
        lock(&self.0).halted = is_halted;
    }
}

impl AdminSource for Vitals {
    fn problems(&self) -> Vec<Problem> {
        lock(&self.0).problems.clone()
    }

    fn status(&self, status: &mut Map<String, Value>) {
        status.insert("node".into(), json!(*lock(&self.0)));
    }

    fn metrics(&self, metrics: &mut Metrics) {
        let state = lock(&self.0);
        for Expiry { name, renewed_by, expires } in &state.certificates {
            let (metric, help) = (
                "certshift_node_certificate_expiry_timestamp_seconds",
                "When each certificate and CA of the node expires",
            );
            metrics.time(metric, help, &[("name", name), ("renewed_by", renewed_by)], *expires);
        }
        for (metric, help, time) in [
            (
                "certshift_node_earliest_expiry_timestamp_seconds",
                "The first expiry, the kubelet's own aside",
                state.earliest_expiry,
            ),
            (
                "certshift_node_last_renewal_timestamp_seconds",
                "When the node was last renewed",
                state.last_renewal,
            ),
        ] {
            time.into_iter().for_each(|time| metrics.time(metric, help, &[], time));
        }
        metrics.gauge(
            "certshift_node_halted",
            "1 while a failed renewal stops all nodes",
            &[],
            state.halted,
        );
        for (result, count) in [("ok", state.renewals), ("failed", state.failed_renewals)] {
            metrics.counter(
                "certshift_node_renewals",
                "Renewals since the start",
                &[("result", &result)],
                count,
            );
        }
    }
}
