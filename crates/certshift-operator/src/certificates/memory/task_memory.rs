//! The memory of one certificate. All times are monotonic.

use std::time::Duration;

use certshift_core::rotation::Soak;

use super::injections::InjectionHistory;
use crate::certificates::step::Step;
use crate::pod_evidence::{GateProgress, PodsMemory};
use crate::reconcile::{Refusals, SoakClock, StepFailure};

#[derive(Clone, Default)]
pub(crate) struct Memory {
    pub(crate) soak: Option<Soak>,
    pub(crate) soak_clock: SoakClock,
    /// Since when the phase has waited for nothing but fresh evidence.
    pub(crate) awaits_evidence_since: Option<Duration>,
    /// Whether the Secret was last seen missing, while no Pod had started that could have an older one.
    pub(crate) pods_await_secret: bool,
    /// The UID that the Secret had when it was last seen, if it was immutable.
    pub(crate) immutable_uid: Option<String>,
    /// The last `resourceVersion` of an external Secret that every caBundle trusted.
    pub(crate) trusted_version: Option<String>,
    /// Since when the status has been held back for a first result about some Pod.
    pub(crate) incomplete_since: Option<Duration>,
    pub(crate) pods: PodsMemory,
    pub(crate) injections: InjectionHistory,
    pub(crate) refusals: Refusals,
}

impl Memory {
    pub(crate) fn gate_progress(&self) -> GateProgress {
        let awaits_evidence_since = self.awaits_evidence_since;
        GateProgress { is_soaking: self.soak.is_some(), awaits_evidence_since }
    }

    pub(crate) fn note_result(
        &mut self,
        step: &Step,
        result: Result<(), StepFailure>,
        now: Duration,
    ) {
        if let (Ok(()), Step::Inject(injection)) = (&result, step) {
            self.injections.note(injection, now);
        }
        self.refusals.note(step.object(), result, now);
    }
}
