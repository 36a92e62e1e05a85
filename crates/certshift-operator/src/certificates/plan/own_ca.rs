//! The policy for a CA that only this certificate has. It translates between a cluster and core's planner.

use std::time::Duration;

use certshift_core::rotation::{self, CaStore, Now, Observed, RetiredCa};
use certshift_core::{Certificate, Code, Problem};

use super::bundles::Bundles;
use super::inputs::{Decided, GateInputs, Inputs, Writes};
use super::issuance::{Issuance, bundle, usable_secret_cas};
use super::ownership::{self, PriorState, SecretOwnership};
use crate::announcement::{Announcement, ChangeKind};
use crate::certificates::memory::Memory;
use crate::certificates::step::Step;
use crate::x509::{distinct, root_of};

pub(super) struct OwnCa<'a> {
    pub(super) issuance: Issuance<'a>,
    ownership: SecretOwnership,
    /// This is set if the CA has only just been made, and is not stored yet.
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
        let ownership = ownership::check(inputs, &prior.records)?;
        let is_adopting = ownership != SecretOwnership::Ours;
        let bundles = Bundles::of(inputs, &prior);
        let in_use = distinct(usable_secret_cas(inputs).into_iter().chain(bundles.in_use.clone()));
        // Another issuer has had the Secret since this store was last used.
        let is_obsolete = |store: &CaStore| {
            is_adopting
                && root_of(observation.chain(), &in_use).is_some()
                && root_of(observation.chain(), &store.certificates()).is_none()
        };
        let own = prior.records.store.clone().filter(|_| prior.records.member.is_none());
        let (store, first_ca) = match own.filter(|it| !is_obsolete(it)) {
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

        Ok(Self { issuance: Issuance::new(inputs, store, bundles, memory), ownership, first_ca })
    }

    pub(super) fn decide(&self, gate: GateInputs) -> Result<Decided, Problem> {
        let issuance = &self.issuance;
        let now = Now { wall: issuance.inputs.wall(), monotonic: gate.soak_time };
        let rotation = rotation::plan(&issuance.planner_input(gate), now);
        let mut problems = Vec::new();
        let writes = match self.first_step(&rotation)? {
            Some(step) => Writes::First(step),
            None => Writes::InOrder(issuance.repairs(
                Some(&issuance.store),
                &rotation,
                &mut problems,
            )?),
        };
        Ok(Decided { rotation, writes, problems })
    }

    /// The step that must be stored before anything else is written, if there is one.
    fn first_step(&self, rotation: &rotation::Plan) -> Result<Option<Step>, Problem> {
        let issuance @ Issuance { inputs, bundles, store, .. } = &self.issuance;
        let first_ca =
            || Some(issuance.store_state(Some(store.clone()), Some(self.first_ca.clone()?)));
        // Any write of the state records a new caBundle as ours, so its CAs must come with the first.
        let adoption = || issuance.adoption(store, &bundles.to_adopt);
        if let Some(step) =
            issuance.forget_write(self.ownership).or_else(first_ca).or_else(adoption)
        {
            return Ok(Some(step));
        }
        let in_bundles = bundles.managed.iter().flat_map(|target| target.cas.clone());
        let published: Vec<_> = usable_secret_cas(*inputs).into_iter().chain(in_bundles).collect();
        let next =
            CaStore::after(Some(store), rotation, inputs.spec.policy, &published, inputs.wall())?;
        Ok(next.map(|next| {
            let announcement = Announcement::of(&next, rotation);
            issuance.store_state(Some(next.store), Some(announcement))
        }))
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
    if prior.records.store.is_none() || prior.records.member.is_some() {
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
    let had_other_issuer = prior.records.external.is_some() || prior.records.member.is_some();
    first.is_unusual &= !(is_adopting || spec.adopts || had_other_issuer);
    let announcement = Announcement::of(&first, &plan);
    let leaving = prior.records.trusted().into_iter().map(RetiredCa::routine);
    let retired = RetiredCa::list_after(&prior.retired, leaving, &first.store.bundle(), now);
    Ok((CaStore { retired, ..first.store }, announcement))
}
