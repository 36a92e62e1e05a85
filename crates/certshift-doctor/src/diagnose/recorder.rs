//! Collects the outcomes of one webhook's hops as the report's hops and the webhook's findings.

use super::finding::Finding;
use super::outcome::HopOutcome;
use super::symptom;
use crate::report::{Hop, HopName, HopState};

#[derive(Default)]
pub(super) struct HopRecorder {
    pub(super) hops: Vec<Hop>,
    pub(super) findings: Vec<Finding>,
}

impl HopRecorder {
    /// Records a hop of the webhook as a whole.
    pub(super) fn record(&mut self, hop: HopName, outcome: HopOutcome) {
        self.add(hop, None, outcome);
    }

    pub(super) fn record_for_backend(&mut self, backend: &str, hop: HopName, outcome: HopOutcome) {
        self.add(hop, Some(backend.to_owned()), outcome);
    }

    fn add(&mut self, hop: HopName, backend: Option<String>, outcome: HopOutcome) {
        let (state, detail) = match outcome {
            HopOutcome::Passed(detail) => (HopState::Passed, detail),
            HopOutcome::NotChecked(reason) => (HopState::NotChecked, reason),
            HopOutcome::Failed(failure) => {
                let finding = Finding { hop, backend: backend.clone(), failure };
                (HopState::Failed, self.add_finding(finding))
            }
        };
        self.hops.push(Hop { name: hop, backend, state, detail });
    }

    /// Keeps `finding` unless an earlier one explains it. Returns the hop's detail.
    fn add_finding(&mut self, mut finding: Finding) -> String {
        let code = finding.failure.code;
        let causes = self.findings.iter_mut().filter(|cause| symptom::explains(cause, &finding));
        if let Some(cause) = causes.min_by_key(|cause| cause.failure.code != code) {
            let detail = format!("{code}: {}", finding.failure.message);
            symptom::absorb(cause, finding);
            return detail;
        }
        if let Some(likely_cause) = finding.failure.likely_cause {
            finding.failure.message = format!("{}: {likely_cause}", finding.failure.message);
        }
        let detail = format!("{code}: {}", finding.failure.message);
        self.findings.push(finding);
        detail
    }
}

#[cfg(test)]
mod tests {
    use certshift_core::{Code, Severity};

    use super::*;
    use crate::diagnose::outcome::HopFailure;

    fn refused_call() -> HopOutcome {
        let failure = HopFailure::new(Code::ConnectionRefused, "fails a dry run", "fix");
        let failure = failure.with_api_server_error("exact words");
        HopFailure { likely_cause: Some("a wrong targetPort"), ..failure }.into()
    }

    #[test]
    fn a_guess_from_the_error_text_is_given_only_if_no_hop_shows_the_cause() {
        let mut alone = HopRecorder::default();
        alone.record(HopName::LiveCall, refused_call());
        assert_eq!(alone.findings[0].message(), "fails a dry run: a wrong targetPort");

        let mut explained = HopRecorder::default();
        explained.record(HopName::Endpoints, HopFailure::new(Code::NoEndpoints, "m", "f").into());
        explained.record(HopName::LiveCall, refused_call());
        assert_eq!(explained.findings.len(), 1);
        assert_eq!(explained.findings[0].failure.api_server_error.as_deref(), Some("exact words"));
        assert_eq!(explained.hops[1].detail, "connection-refused: fails a dry run");
    }

    #[test]
    fn a_suspected_cause_becomes_an_error_once_a_call_fails() {
        let mut recorder = HopRecorder::default();
        let suspected = HopFailure::new(Code::MeshIntercepts, "m", "f").warning();
        recorder.record_for_backend("pod/a", HopName::Network, suspected.into());
        let closed = HopFailure::new(Code::ConnectionClosed, "m", "f");
        recorder.record(HopName::LiveCall, closed.into());
        let found = recorder.findings.iter().map(|it| (it.failure.code, it.failure.severity));
        assert_eq!(Vec::from_iter(found), [(Code::MeshIntercepts, Severity::Error)]);
    }
}
