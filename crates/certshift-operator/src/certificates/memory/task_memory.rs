//! The memory of one certificate. All times are monotonic.

use std::time::Duration;

use super::injections::InjectionHistory;
use crate::certificates::step::Step;
use crate::gate_memory::GateMemory;
use crate::pod_evidence::PodsMemory;
use crate::reconcile::{Refusals, StepFailure};

#[derive(Clone, Default)]
pub(crate) struct Memory {
    pub(crate) gate: GateMemory,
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
