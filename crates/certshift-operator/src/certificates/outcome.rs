//! How one cycle of observing, deciding and writing ended.

use certshift_core::gate::Phase;
use certshift_core::rotation::Plan;
use certshift_core::{Certificate, Problem};
use jiff::Timestamp;

use super::observe::Observation;

/// What follows one pass of observing, planning and writing.
pub(super) enum ReobserveOrDone {
    /// Something was written, or a decision must be made again on what the API server itself says.
    Reobserve,
    Done(Box<ReconcileOutcome>),
}

/// The state of a certificate at the end of a reconcile, from which its status is built.
pub(super) struct ReconcileOutcome {
    pub(super) observation: Observation,
    pub(super) plan: Plan,
    pub(super) phase: Phase,
    pub(super) phase_since: Timestamp,
    pub(super) secret_written_at: Timestamp,
    /// Every CA of the rotation, oldest first.
    pub(super) authorities: Vec<Certificate>,
    /// The CAs that every bundle should hold.
    pub(super) trusted: Vec<Certificate>,
    /// An error among them means that the certificate is not ready.
    pub(super) problems: Vec<Problem>,
}
