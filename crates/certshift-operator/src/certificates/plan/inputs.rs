//! The values that the parts of a plan pass to each other.

use std::time::Duration;

use certshift_core::Problem;
use certshift_core::rotation::{self, Consumer, Soak};
use jiff::Timestamp;

use crate::announcement::Announcement;
use crate::certificates::observation::Observation;
use crate::certificates::spec::ResolvedSpec;
use crate::certificates::state::StateRecords;
use crate::certificates::step::{StateUpdate, Step};
use crate::clocks::Clocks;
use crate::pod_evidence::{PlanSettings, PodInputs, SourceRole};

#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub(super) observation: &'a Observation<'a>,
    pub(super) spec: &'a ResolvedSpec,
    pub(super) settings: &'a PlanSettings,
    pub(super) clocks: Clocks,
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

impl<'a> Inputs<'a> {
    pub(super) fn for_pods(&self) -> PodInputs<'a> {
        let Self { observation, spec, settings, clocks } = *self;
        PodInputs {
            source: &spec.secret,
            role: match spec.shared {
                Some(_) => SourceRole::Member,
                None if spec.is_external => SourceRole::External,
                None => SourceRole::OwnCa,
            },
            metadata: observation.secret.as_ref().map(|secret| &secret.metadata),
            chain: observation.chain(),
            is_for_clients: spec.is_for_clients(),
            shares_trust: false,
            pods: &observation.pods,
            gaps: &observation.pod_gaps,
            facts: observation.pod_facts,
            restart_stamps: &observation.restart_stamps,
            soak: spec.policy.soak,
            settings,
            clocks,
        }
    }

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
