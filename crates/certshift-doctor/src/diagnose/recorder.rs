//! Collects the outcomes of one webhook's hops as the report's hops and problems.

use certshift_core::Problem;

use super::outcome::{HopFailure, HopOutcome};
use crate::report::{DoctorProblem, Hop, HopName, HopState};

pub(super) struct HopRecorder {
    /// The source of every problem.
    webhook_name: String,
    pub(super) hops: Vec<Hop>,
    pub(super) problems: Vec<DoctorProblem>,
}

impl HopRecorder {
    pub(super) fn new(webhook_name: String) -> Self {
        Self { webhook_name, hops: Vec::new(), problems: Vec::new() }
    }

    /// Records a hop of the webhook as a whole. If it fails with a code that is already recorded, it
    /// only updates that problem's error text, since a live call brings the API server's exact words.
    pub(super) fn record(&mut self, name: HopName, outcome: HopOutcome) {
        self.add_hop(name, None, &outcome);
        let HopOutcome::Failed(failure) = outcome else { return };
        match self.problems.iter_mut().find(|known| known.problem.code == failure.code) {
            Some(known) => {
                known.api_server_error = failure.api_server_error.or(known.api_server_error.take());
            }
            None => self.add_problem(failure),
        }
    }

    /// Records a hop of one backend. Each backend that fails gets a problem of its own.
    pub(super) fn record_for_backend(&mut self, backend: &str, name: HopName, outcome: HopOutcome) {
        self.add_hop(name, Some(backend), &outcome);
        if let HopOutcome::Failed(failure) = outcome {
            let message = format!("calls {backend}, which {}", failure.message);
            self.add_problem(HopFailure { message, ..failure });
        }
    }

    fn add_hop(&mut self, name: HopName, backend: Option<&str>, outcome: &HopOutcome) {
        let (state, detail) = match outcome {
            HopOutcome::Passed(detail) => (HopState::Passed, detail.clone()),
            HopOutcome::NotChecked(reason) => (HopState::NotChecked, reason.clone()),
            HopOutcome::Failed(failure) => {
                (HopState::Failed, format!("{}: {}", failure.code, failure.message))
            }
        };
        self.hops.push(Hop { name, backend: backend.map(str::to_owned), state, detail });
    }

    fn add_problem(&mut self, failure: HopFailure) {
        let HopFailure { code, message, fix, api_server_error, severity } = failure;
        let problem = Problem { severity, ..Problem::new(code, &self.webhook_name, message, fix) };
        self.problems.push(DoctorProblem { problem, api_server_error });
    }
}
