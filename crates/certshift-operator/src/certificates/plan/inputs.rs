//! The values that the parts of a plan pass to each other.

use std::time::Duration;

use certshift_core::gate::{Phase, Stage};
use certshift_core::rotation::{self, Consumer, KnownCas, RetiredCa, Soak};
use certshift_core::{Certificate, Fingerprint, Problem};
use jiff::Timestamp;

use crate::certificates::clocks::Clocks;
use crate::certificates::observation::Observation;
use crate::certificates::spec::ResolvedSpec;
use crate::certificates::state::StateRecords;
use crate::certificates::step::{Announcement, StateUpdate, Step};
use crate::certificates::write_record::SecretWriteRecord;

/// The operator's flags, as far as they decide anything.
pub(crate) struct PlanSettings {
    pub(crate) cluster_domain: String,
    pub(crate) honours_reloader: bool,
    /// Whether the controller runs that restarts workloads and watches their annotations.
    pub(crate) has_on_change: bool,
    pub(crate) rollout_timeout: Duration,
}

#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub(super) observation: &'a Observation<'a>,
    pub(super) spec: &'a ResolvedSpec,
    pub(super) settings: &'a PlanSettings,
    pub(super) clocks: Clocks,
}

/// Where a rotation stands, whoever issues the certificate.
pub(super) struct TrustState {
    pub(super) stage: Stage<Fingerprint>,
    pub(super) since: Timestamp,
    /// Every CA of the rotation, oldest first.
    pub(super) authorities: Vec<Certificate>,
    /// The CAs that every bundle should hold.
    pub(super) trusted: Vec<Certificate>,
    pub(super) retired: Vec<RetiredCa>,
    /// What the Secret holds now.
    pub(super) record: SecretWriteRecord,
    /// Whether Pods may be hurried to that content.
    pub(super) is_deliverable: bool,
    /// Whether that content is also all that this phase asks for. Only then is lagging a Pod's fault.
    pub(super) is_complete: bool,
}

/// What a policy needs to ask the gate.
pub(super) struct GateInputs {
    pub(super) consumers: Vec<Consumer>,
    pub(super) soak: Option<Soak>,
    /// The time on the soak's own clock.
    pub(super) soak_time: Duration,
    pub(super) needs_fresh_evidence: bool,
}

/// What a policy has decided.
pub(super) struct Decided {
    /// The verdicts, the holds and the soak. Its own steps are not carried out.
    pub(super) rotation: rotation::Plan,
    pub(super) writes: Writes,
    /// An error among them means that the certificate is not ready.
    pub(super) problems: Vec<Problem>,
}

pub(super) enum Writes {
    /// A new phase or CA is stored before anything acts on it, so this step comes alone.
    First(Step),
    /// These do not wait for each other if one fails.
    InOrder(Vec<Step>),
}

impl Inputs<'_> {
    pub(super) fn wall(&self) -> Timestamp {
        self.clocks.wall()
    }

    pub(super) fn now(&self) -> Duration {
        self.clocks.monotonic
    }

    pub(super) fn store_state(
        &self,
        records: StateRecords,
        immutable_uid: Option<String>,
        announcement: Option<Announcement>,
    ) -> Step {
        let Observation { state, namespace, .. } = self.observation;
        Step::StoreState(Box::new(StateUpdate {
            object: state.object.clone(),
            version: state.version.clone(),
            namespace_uid: namespace
                .as_ref()
                .map(|it| it.uid.clone())
                .or(state.namespace_uid.clone()),
            immutable_uid,
            records,
            announcement,
        }))
    }
}

impl TrustState {
    pub(super) fn phase(&self) -> Phase {
        self.stage.phase
    }

    pub(super) fn known_cas(&self) -> KnownCas<'_, '_> {
        KnownCas { newest: self.stage.newest, trusted: &self.trusted, retired: &self.retired }
    }
}
