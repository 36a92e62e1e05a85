//! The memory of one certificate, and of each of its Pods. All times are monotonic.

use std::collections::BTreeMap;
use std::time::Duration;

use certshift_core::Fingerprint;
use certshift_core::rotation::Soak;
use certshift_kube::ObjectRef;
use certshift_kube::objects::ContainerSummary;

use super::injections::InjectionHistory;
use super::refusals::{Refusal, StepFailure};
use super::soak_clock::SoakClock;
use crate::certificates::refresh_annotation::RefreshStage;
use crate::certificates::step::Step;

#[derive(Clone, Default)]
pub(crate) struct Memory {
    pub(crate) soak: Option<Soak>,
    pub(crate) soak_clock: SoakClock,
    /// Since when the phase has waited for nothing but fresh evidence.
    pub(crate) awaits_evidence_since: Option<Duration>,
    /// The Secret's present content, and when it was first seen.
    pub(crate) content: Option<(Fingerprint, Duration)>,
    /// Whether the Secret was last seen missing, while no Pod had started that could have an older one.
    pub(crate) pods_await_secret: bool,
    /// The UID that the Secret had when it was last seen, if it was immutable.
    pub(crate) immutable_uid: Option<String>,
    /// The last `resourceVersion` of an external Secret that every caBundle trusted.
    pub(crate) trusted_version: Option<String>,
    /// Since when the status has been held back for a first result about some Pod.
    pub(crate) incomplete_since: Option<Duration>,
    /// By each Pod's UID.
    pub(crate) pods: BTreeMap<String, PodMemory>,
    pub(crate) injections: InjectionHistory,
    pub(crate) refusals: BTreeMap<ObjectRef, Refusal>,
}

/// All but the last field start afresh with each new content of the Secret.
#[derive(Clone, Default)]
pub(crate) struct PodMemory {
    /// When its annotation was first seen at `Asked`.
    pub(crate) asked_at: Option<Duration>,
    /// The annotation that was last sent, and when. The watch shows it only a moment later.
    pub(crate) sent: Option<(RefreshStage, Duration)>,
    /// When its volume was first seen to be refreshed, and its containers as they were then.
    pub(crate) refreshed: Option<(Duration, Vec<ContainerSummary>)>,
    pub(crate) lagging_since: Option<Duration>,
    pub(crate) trusts_retired_since: Option<Duration>,
}

impl Memory {
    pub(crate) fn note_result(
        &mut self,
        step: &Step,
        result: Result<(), StepFailure>,
        now: Duration,
    ) {
        let earlier = self.refusals.remove(&step.object());
        match (result, step) {
            (Ok(()), Step::Inject(injection)) => self.injections.note(injection, now),
            (Ok(()), _) => {}
            (Err(failure), _) => {
                self.refusals.insert(step.object(), Refusal::after(earlier, failure, now));
            }
        }
    }
}
