//! What an authority's reconciler carries from one plan to the next. All times are monotonic.
//!
//! None of it is stored. A new leader starts without it, which only makes that leader wait longer.

use std::collections::BTreeMap;
use std::time::Duration;

use certshift_core::Fingerprint;
use certshift_kube::ObjectRef;

use crate::gate_memory::GateMemory;
use crate::reconcile::Refusals;
use crate::shared_ca::ReissuePace;

#[derive(Clone, Default)]
pub(super) struct Memory {
    pub(super) gate: GateMemory,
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
