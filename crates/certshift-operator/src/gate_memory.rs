//! What a task remembers of its gate from one plan to the next. All times are monotonic.

use std::time::Duration;

use certshift_core::rotation::{Plan, Soak};

use crate::pod_evidence::GateProgress;
use crate::reconcile::SoakClock;

#[derive(Clone, Default)]
pub(crate) struct GateMemory {
    pub(crate) soak: Option<Soak>,
    pub(crate) soak_clock: SoakClock,
    /// Since when the phase has waited for nothing but fresh evidence.
    pub(crate) awaits_evidence_since: Option<Duration>,
}

impl GateMemory {
    pub(crate) fn progress(&self) -> GateProgress {
        GateProgress {
            is_soaking: self.soak.is_some(),
            awaits_evidence_since: self.awaits_evidence_since,
        }
    }

    /// A hold voids the soak, unless it is only that something could not be observed.
    pub(crate) fn note(
        &mut self,
        rotation: &Plan,
        are_only_unobserved: impl FnOnce(&[String]) -> bool,
        now: Duration,
    ) {
        if !rotation.held_by.is_empty() && are_only_unobserved(&rotation.held_by) {
            self.soak_clock.pause();
        } else if !rotation.rests_on_evidence() {
            self.soak.clone_from(&rotation.soak);
            self.awaits_evidence_since =
                rotation.awaits_evidence.then(|| self.awaits_evidence_since.unwrap_or(now));
        }
    }
}
