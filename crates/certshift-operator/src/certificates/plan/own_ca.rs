//! The policy for a CA that certshift holds. It translates between a cluster and core's planner.

use std::time::Duration;

use certshift_core::gate::Phase;
use certshift_core::rotation::{
    self, Authority, Bundle, CaStore, Leaf, Now, Observed, RetiredCa, StoredCa,
};
use certshift_core::{Certificate, Code, Problem, duration};

use super::bundles::Bundles;
use super::inputs::{Decided, GateInputs, Inputs, Writes};
use super::ownership::{self, MAX_CAS, PriorState, SecretOwnership};
use super::secret_update::OwnSecret;
use crate::announcement::{Announcement, ChangeKind};
use crate::certificates::memory::Memory;
use crate::certificates::state::StateRecords;
use crate::certificates::step::Step;
use crate::pod_evidence::TrustState;
use crate::x509::{are_same, distinct, root_of};

pub(super) struct OwnCa<'a> {
    inputs: Inputs<'a>,
    pub(super) bundles: Bundles<'a>,
    pub(super) trust: TrustState,
    secret: OwnSecret<'a>,
    ownership: SecretOwnership,
    store: CaStore,
    /// This is set if `store` has only just been made, and is not stored yet.
    first_ca: Option<Announcement>,
}

impl<'a> OwnCa<'a> {
    /// Fails if the Secret is someone else's.
    pub(super) fn new(
        inputs: Inputs<'a>,
        prior: PriorState,
        memory: &Memory,
    ) -> Result<Self, Problem> {
        let observation = inputs.observation;
        let ownership = ownership::secret_ownership(inputs, &prior.records)?;
        let is_adopting = ownership != SecretOwnership::Ours;
        if is_adopting {
            ownership::check_ca_count(inputs)?;
            ownership::check_no_name_is_dropped(inputs)?;
        }
        let bundles = Bundles::of(inputs, &prior);
        let in_use = distinct(usable_secret_cas(inputs).into_iter().chain(bundles.in_use.clone()));
        // Another issuer has had the Secret since this store was last used.
        let is_obsolete = |store: &CaStore| {
            is_adopting
                && root_of(observation.chain(), &in_use).is_some()
                && root_of(observation.chain(), &store.certificates()).is_none()
        };
        let (store, first_ca) = match prior.records.store.clone().filter(|it| !is_obsolete(it)) {
            Some(store) => (store, None),
            None => {
                let (store, mut announcement) = first_store(inputs, &prior, in_use, is_adopting)?;
                let mut published = bundles.managed.iter().flat_map(|target| &target.cas);
                let compromised = &inputs.spec.requests.compromised;
                // Such a CA is not carried over, so it goes with no overlap.
                if published.any(|ca| compromised.contains(&ca.fingerprint())) {
                    announcement.kind = ChangeKind::ShortCut;
                }
                (store, Some(announcement))
            }
        };

        let secret = OwnSecret::new(inputs, &store, &bundles, memory);
        let (trusted, stage) = (store.bundle(), store.state().stage());
        let is_from_signer =
            stage.phase == Phase::Trusting || secret.record.issuer == Some(stage.newest);
        let trust = TrustState {
            is_deliverable: secret.is_as_written(),
            is_complete: is_from_signer && are_same(observation.secret_cas(), &trusted),
            stage,
            since: store.since,
            authorities: store.certificates(),
            trusted,
            retired: store.retired.clone(),
            record: secret.record.clone(),
        };
        Ok(Self { inputs, bundles, trust, secret, ownership, store, first_ca })
    }

    pub(super) fn decide(&self, gate: GateInputs) -> Result<Decided, Problem> {
        let now = Now { wall: self.inputs.wall(), monotonic: gate.soak_time };
        let rotation = rotation::plan(&self.planner_input(gate), now);
        let mut problems = Vec::new();
        let writes = match self.first_step(&rotation)? {
            Some(step) => Writes::First(step),
            None => Writes::InOrder(self.repairs(&rotation, &mut problems)?),
        };
        Ok(Decided { rotation, writes, problems })
    }

    fn planner_input(&self, gate: GateInputs) -> Observed {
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

    /// The step that must be stored before anything else is written, if there is one.
    fn first_step(&self, rotation: &rotation::Plan) -> Result<Option<Step>, Problem> {
        let Inputs { observation, spec, .. } = self.inputs;
        if self.ownership == SecretOwnership::ToAdoptAgain {
            let version =
                observation.secret.as_ref().and_then(|it| it.metadata.resource_version.clone());
            return Ok(Some(Step::ForgetWrite { secret: spec.secret.clone(), version }));
        }
        if let Some(announcement) = &self.first_ca {
            return Ok(Some(self.store_state(self.store.clone(), Some(announcement.clone()))));
        }
        // Any write of the state records a new caBundle as ours, so its CAs must come with the first.
        if let Some((announcement, store)) = self.adoption() {
            return Ok(Some(self.store_state(store, Some(announcement))));
        }
        let in_bundles = self.bundles.managed.iter().flat_map(|target| target.cas.clone());
        let published: Vec<_> =
            usable_secret_cas(self.inputs).into_iter().chain(in_bundles).collect();
        let next = CaStore::after(
            Some(&self.store),
            rotation,
            spec.policy,
            &published,
            self.inputs.wall(),
        )?;
        Ok(next.map(|next| {
            let announcement = Announcement::of(&next, rotation);
            self.store_state(next.store, Some(announcement))
        }))
    }

    /// Trusts the CAs of a caBundle that has just become ours, until every Pod is seen on the newest.
    fn adoption(&self) -> Option<(Announcement, CaStore)> {
        let mut store = self.store.clone();
        let is_new = |ca: &&Certificate| !self.trust.trusted.contains(ca);
        let adopted: Vec<_> = self.bundles.to_adopt.iter().filter(is_new).cloned().collect();
        adopted.first()?;
        if !store.phase.trusts_previous() {
            (store.phase, store.since) =
                (Phase::Switching, duration::whole_second(self.inputs.wall()));
            store.previous.clear();
        }
        store.retired.retain(|retired| !adopted.contains(&retired.certificate));
        store
            .previous
            .extend(adopted.into_iter().map(|certificate| StoredCa { certificate, key: None }));
        let announcement = Announcement {
            reason: store.phase.to_string(),
            line: format!(
                "{}: adopted a caBundle, whose CA stays until no Pod needs it",
                store.phase
            ),
            kind: ChangeKind::Routine,
            new_ca_reason: None,
        };
        Some((announcement, store))
    }

    /// The caBundles come before the Secret, so that trust goes out before a leaf that needs it. The
    /// CA of the stored leaf stays in them until that leaf has been replaced.
    fn repairs(
        &self,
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
            steps.push(self.store_state(self.store.clone(), None));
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

    fn store_state(&self, store: CaStore, announcement: Option<Announcement>) -> Step {
        let owned_targets = self.bundles.owned.clone();
        let records = StateRecords { store: Some(store), external: None, owned_targets };
        self.inputs.store_state(records, self.secret.immutable_uid(), announcement)
    }
}

/// Makes the first CA. Every CA that a Pod may need stays, until a rotation has replaced it.
fn first_store(
    inputs: Inputs<'_>,
    prior: &PriorState,
    mut in_use: Vec<Certificate>,
    is_adopting: bool,
) -> Result<(CaStore, Announcement), Problem> {
    let (spec, now) = (inputs.spec, inputs.wall());
    // With both records, an older release has left one of them stale.
    if prior.records.store.is_none() {
        in_use.extend(prior.records.trusted());
    }
    let observed = Observed {
        policy: spec.policy,
        state: None,
        bundles: vec![bundle(&spec.secret, &in_use)],
        leaves: Vec::new(),
        consumers: Vec::new(),
        requests: spec.requests.clone(),
        soak: None,
        needs_fresh_evidence: false,
        is_clock_confirmed: false,
    };
    let plan = rotation::plan(&observed, Now { wall: now, monotonic: Duration::ZERO });
    let unplanned =
        || Problem::new(Code::CannotIssue, &spec.secret, "got no first CA", "report this as a bug");
    let mut first =
        CaStore::after(None, &plan, spec.policy, &in_use, now)?.ok_or_else(unplanned)?;
    // A CA whose key is not here is no cause for a warning if taking it over was asked for.
    first.is_unusual &= !(is_adopting || spec.adopts || prior.records.external.is_some());
    let announcement = Announcement::of(&first, &plan);
    let leaving = prior.records.trusted().into_iter().map(RetiredCa::routine);
    let retired = RetiredCa::list_after(&prior.retired, leaving, &first.store.bundle(), now);
    Ok((CaStore { retired, ..first.store }, announcement))
}

/// Of a `ca.crt` that someone has overfilled, only the leaf's CA counts. The rest is written over.
fn usable_secret_cas(Inputs { observation, .. }: Inputs<'_>) -> Vec<Certificate> {
    let cas = observation.secret_cas();
    if cas.len() <= MAX_CAS {
        return cas.to_vec();
    }
    let issuer = root_of(observation.chain(), cas.iter().take(MAX_CAS));
    cas.iter().find(|ca| Some(ca.fingerprint()) == issuer).cloned().into_iter().collect()
}

fn bundle(name: &impl ToString, cas: &[Certificate]) -> Bundle {
    Bundle { name: name.to_string(), holds: cas.iter().map(Authority::of).collect() }
}
