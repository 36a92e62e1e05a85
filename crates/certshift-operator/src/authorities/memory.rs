//! What an authority's reconciler carries from one plan to the next. All times are monotonic.
//!
//! None of it is stored. A new leader starts without it, which only makes that leader wait longer.

use std::collections::BTreeMap;
use std::time::Duration;

use certshift_core::Fingerprint;
use certshift_core::rotation::Soak;
use certshift_kube::ObjectRef;

use crate::pod_evidence::GateProgress;
use crate::reconcile::{Refusals, SoakClock};
use crate::shared_ca::ReissuePace;

#[derive(Clone, Default)]
pub(super) struct Memory {
    pub(super) soak: Option<Soak>,
    pub(super) soak_clock: SoakClock,
    /// Since when the phase has waited for nothing but fresh evidence.
    pub(super) awaits_evidence_since: Option<Duration>,
    /// The pace of the present `Switching`.
    pub(super) pace: Option<ReissuePace>,
    /// The CA in the issuer's Secret, and when it was first seen there.
    pub(super) issuer_signer: Option<(Fingerprint, Duration)>,
    /// The Certificates that cert-manager was asked to reissue, and that still need it.
    pub(super) reissues: BTreeMap<ObjectRef, Reissue>,
    /// Since when some participant has not been checked.
    pub(super) incomplete_since: Option<Duration>,
    pub(super) status_written_at: Option<Duration>,
    pub(super) refusals: Refusals,
}

#[derive(Clone, Copy)]
pub(super) struct Reissue {
    pub(super) asked_at: Duration,
    pub(super) attempts: u32,
}

impl Memory {
    pub(super) fn gate_progress(&self) -> GateProgress {
        GateProgress {
            is_soaking: self.soak.is_some(),
            awaits_evidence_since: self.awaits_evidence_since,
        }
    }
}
