//! What is the same for every certificate that certshift issues, whether its CA is its own or shared.

use certshift_core::gate::Phase;
use certshift_core::rotation::{self, Authority, Bundle, CaStore, Leaf, Observed, StoredCa};
use certshift_core::{Certificate, Code, Problem, duration};

use super::bundles::Bundles;
use super::inputs::{GateInputs, Inputs};
use super::ownership::{MAX_CAS, SecretOwnership};
use super::secret_update::OwnSecret;
use crate::announcement::{Announcement, ChangeKind};
use crate::certificates::memory::Memory;
use crate::certificates::state::{Membership, StateRecords};
use crate::certificates::step::Step;
use crate::pod_evidence::TrustState;
use crate::x509::{are_same, root_of};

pub(super) struct Issuance<'a> {
    pub(super) inputs: Inputs<'a>,
    pub(super) bundles: Bundles<'a>,
    pub(super) trust: TrustState,
    pub(super) secret: OwnSecret<'a>,
    /// The CAs and the phase that the Secret and the caBundles follow.
    pub(super) store: CaStore,
}

impl<'a> Issuance<'a> {
    pub(super) fn new(
        inputs: Inputs<'a>,
        store: CaStore,
        bundles: Bundles<'a>,
        memory: &Memory,
    ) -> Self {
        let observation = inputs.observation;
        let secret = OwnSecret::new(inputs, &store, &bundles, memory);
        let mut trust = TrustState::of(&store, secret.record.clone());
        let is_from_signer =
            trust.phase() == Phase::Trusting || secret.record.issuer == Some(trust.stage.newest);
        trust.is_deliverable = secret.is_as_written();
        trust.is_complete = is_from_signer && are_same(observation.secret_cas(), &trust.trusted);
        Self { inputs, bundles, trust, secret, store }
    }

    pub(super) fn planner_input(&self, gate: GateInputs) -> Observed {
        let Inputs { observation, spec, clocks, .. } = self.inputs;
        // `ca.crt` comes first, so that an adopted CA keeps its place there: cert-controller reads only one.
        let ca_crt = bundle(&spec.secret, &usable_secret_cas(self.inputs));
        let ca_bundles =
            self.bundles.managed.iter().map(|target| bundle(&target.field, &target.cas));
        let stored = self.secret.stored_leaf(&self.store);
        Observed {
            policy: spec.policy,
            state: Some(self.store.state()),
            bundles: [ca_crt].into_iter().chain(ca_bundles).collect(),
            leaves: vec![Leaf {
                name: spec.secret.to_string(),
                lifetime: spec.leaf.lifetime,
                stored,
            }],
            consumers: gate.consumers,
            requests: spec.requests.clone(),
            soak: gate.soak,
            needs_fresh_evidence: gate.needs_fresh_evidence,
            // Two clocks that agree may still both have been set back.
            is_clock_confirmed: clocks.agree() && clocks.wall() >= observation.state.created,
        }
    }

    /// A Secret that is taken over again must first lose the record of its earlier time here.
    pub(super) fn forget_write(&self, ownership: SecretOwnership) -> Option<Step> {
        let Inputs { observation, spec, .. } = self.inputs;
        let version =
            observation.secret.as_ref().and_then(|it| it.metadata.resource_version.clone());
        (ownership == SecretOwnership::ToAdoptAgain)
            .then(|| Step::ForgetWrite { secret: spec.secret.clone(), version })
    }

    /// Trusts the CAs of a caBundle that has just become ours, until every Pod is seen on the newest.
    pub(super) fn adoption(&self, store: &CaStore, cas: &[Certificate]) -> Option<Step> {
        let is_new = |ca: &&Certificate| !self.trust.trusted.contains(ca);
        let adopted: Vec<_> = cas.iter().filter(is_new).cloned().collect();
        adopted.first()?;
        let mut store = store.clone();
        if !store.phase.trusts_previous() {
            (store.phase, store.since) =
                (Phase::Switching, duration::whole_second(self.inputs.wall()));
            store.previous.clear();
        }
        store.retired.retain(|retired| !adopted.contains(&retired.certificate));
        store
            .previous
            .extend(adopted.into_iter().map(|certificate| StoredCa { certificate, key: None }));
        let why = "adopted a caBundle, whose CA stays until no Pod needs it";
        let announcement = Announcement::of_phase(store.phase, why, ChangeKind::Routine);
        Some(self.store_state(Some(store), Some(announcement)))
    }

    /// The caBundles come before the Secret, so that trust goes out before a leaf that needs it. The
    /// CA of the stored leaf stays in them until that leaf has been replaced. `stored` is what the
    /// state Secret holds.
    pub(super) fn repairs(
        &self,
        stored: Option<&CaStore>,
        rotation: &rotation::Plan,
        problems: &mut Vec<Problem>,
    ) -> Result<Vec<Step>, Problem> {
        let Inputs { observation, spec, .. } = self.inputs;
        let mut steps = Vec::new();
        let is_outdated =
            |it: &StateRecords| it.owned_targets != self.bundles.owned || it.external.is_some();
        if observation.state.records.as_ref().is_ok_and(is_outdated)
            || observation.state.immutable_uid != self.secret.immutable_uid()
        {
            steps.push(self.store_state(stored.cloned(), None));
        }
        let retired = self.store.retired.iter().map(|retired| &retired.certificate);
        let known = self.trust.authorities.iter().chain(retired);
        let issuer = root_of(observation.chain(), known.clone());
        let kept = known.into_iter().find(|ca| Some(ca.fingerprint()) == issuer);
        steps.extend(self.bundles.injections(&self.trust.trusted, kept));

        let update = self.secret.update(&self.store, rotation, &self.bundles)?;
        if observation.secret.as_ref().is_some_and(|secret| secret.is_immutable) {
            let fix = "delete it, and certshift writes it again; then scale all that mounts it to zero, and up again";
            let problem = |message| Problem::new(Code::CannotWrite, &spec.secret, message, fix);
            let changes_data =
                update.as_ref().is_some_and(|it| it.new_leaf.is_some() || it.cas.is_some());
            if changes_data {
                problems.push(problem("is immutable, so its new content cannot be written"));
                return Ok(steps);
            }
            problems.push(problem("is immutable, so it cannot be renewed").warning());
        }
        steps.extend(update.map(|update| Step::WriteSecret(Box::new(update))));
        Ok(steps)
    }

    pub(super) fn store_state(
        &self,
        store: Option<CaStore>,
        announcement: Option<Announcement>,
    ) -> Step {
        let member = self
            .inputs
            .spec
            .shared
            .as_ref()
            .map(|ca| Membership { state_uid: ca.state_uid.clone() });
        let records = StateRecords {
            store,
            member,
            external: None,
            owned_targets: self.bundles.owned.clone(),
        };
        self.inputs.store_state(records, self.secret.immutable_uid(), announcement)
    }
}

/// Of a `ca.crt` that someone has overfilled, only the leaf's CA counts. The rest is written over.
pub(super) fn usable_secret_cas(Inputs { observation, .. }: Inputs<'_>) -> Vec<Certificate> {
    let cas = observation.secret_cas();
    if cas.len() <= MAX_CAS {
        return cas.to_vec();
    }
    let issuer = root_of(observation.chain(), cas.iter().take(MAX_CAS));
    cas.iter().find(|ca| Some(ca.fingerprint()) == issuer).cloned().into_iter().collect()
}

pub(super) fn bundle(name: &impl ToString, cas: &[Certificate]) -> Bundle {
    Bundle { name: name.to_string(), holds: cas.iter().map(Authority::of).collect() }
}
