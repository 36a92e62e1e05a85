//! The policy for a member of a `ClusterAuthority`. The authority decides the phases. A member
//! follows them, and decides only those of its own move onto the shared CA.

use certshift_core::gate::Phase;
use certshift_core::rotation::{self, CaStore, Now, RetiredCa, StoredCa};
use certshift_core::{Certificate, Code, Problem, duration};

use super::bundles::Bundles;
use super::inputs::{Decided, GateInputs, Inputs, Writes};
use super::issuance::{Issuance, usable_secret_cas};
use super::member_store;
use super::ownership::{self, PriorState, SecretOwnership};
use crate::announcement::{Announcement, ChangeKind};
use crate::certificates::memory::Memory;
use crate::certificates::step::Step;
use crate::shared_ca::SharedCa;
use crate::x509::{distinct, root_of};

pub(super) struct Member<'a> {
    pub(super) issuance: Issuance<'a>,
    shared: &'a SharedCa,
    ownership: SecretOwnership,
    /// The move onto the shared CA, if there ever was one.
    own: Option<CaStore>,
    /// Whether the state does not say yet that it is a member.
    is_joining: bool,
}

impl<'a> Member<'a> {
    /// Fails if the Secret is someone else's, or if joining would cut a webhook off.
    pub(super) fn new(
        inputs: Inputs<'a>,
        shared: &'a SharedCa,
        prior: PriorState,
        memory: &Memory,
    ) -> Result<Self, Problem> {
        let ownership = ownership::check(inputs, &prior.records)?;
        let mut bundles = Bundles::of(inputs, &prior);
        let is_member =
            prior.records.member.as_ref().is_some_and(|it| it.state_uid == shared.state_uid);
        // A Secret that is taken over brings CAs, even if this state has been a member's before.
        let may_join = !is_member || ownership != SecretOwnership::Ours;
        let needed = if may_join {
            needed_cas(inputs, shared, &prior, &bundles, ownership)
        } else {
            Vec::new()
        };
        let known = prior.records.trusted();
        let brings_cas = needed.iter().any(|ca| !known.contains(&ca.certificate));
        let is_joining = !is_member || brings_cas;
        if shared.has_issuer {
            let refusals: Vec<_> =
                bundles.managed.drain(..).map(|it| not_injected(shared, &it.field)).collect();
            let is_trusting =
                prior.records.store.as_ref().is_some_and(|it| it.phase == Phase::Trusting);
            let would_switch = if is_joining { !needed.is_empty() } else { is_trusting };
            if let Some(problem) = refusals.first().filter(|_| would_switch) {
                return Err(problem.clone());
            }
            bundles.problems.extend(refusals);
            bundles.to_adopt.clear();
        }
        let own = if !is_joining {
            prior.records.store.clone()
        } else if needed.is_empty() && prior.retired.is_empty() {
            None
        } else {
            let kept: Vec<_> = needed.iter().map(|ca| ca.certificate.clone()).collect();
            let retired = RetiredCa::list_after(&prior.retired, [], &kept, inputs.wall());
            Some(member_store::begin(&shared.store, needed, retired, inputs.wall()))
        };
        let store = member_store::combined(&shared.store, own.as_ref(), inputs.wall());
        Ok(Self {
            issuance: Issuance::new(inputs, store, bundles, memory),
            shared,
            ownership,
            own,
            is_joining,
        })
    }

    /// Whether other namespaces' certificates are, or are about to be, what its Pods must trust.
    /// While only its own move is under way, they need trust only each other, as before.
    pub(super) fn shares_trust(&self) -> bool {
        self.shared.store.phase != Phase::Steady || self.issuance.store.phase == Phase::Steady
    }

    pub(super) fn decide(&self, gate: GateInputs) -> Result<Decided, Problem> {
        let issuance = &self.issuance;
        let now = Now { wall: issuance.inputs.wall(), monotonic: gate.soak_time };
        let (mut observed, state) = (issuance.planner_input(gate), issuance.store.state());
        let moving =
            self.own.as_ref().filter(|own| own.phase == state.phase && own.phase != Phase::Steady);
        // With the old key lost, a leaf from the new CA is better than one that is about to expire.
        for leaf in observed
            .leaves
            .iter_mut()
            .filter(|_| moving.is_none() && state.signer(now.wall).is_none())
        {
            leaf.stored.take_if(|it| {
                duration::between(now.wall, it.validity.not_after) <= it.validity.lifetime() / 10
            });
        }
        let mut rotation = match moving {
            Some(_) => rotation::finish(&observed, &state, now),
            None => rotation::follow(observed, &state, now),
        };
        if moving.is_none() && rotation.held_by.is_empty() {
            rotation.reason = format!("it follows {}", self.shared.object());
        }
        let advance = || {
            let own = moving
                .filter(|_| matches!(rotation.steps.first(), Some(rotation::Step::Advance(_))))?;
            let next = member_store::advanced(own, now.wall);
            let kind = if rotation.short_cut { ChangeKind::ShortCut } else { ChangeKind::Routine };
            let announcement = Announcement::of_phase(next.phase, &rotation.reason, kind);
            Some(issuance.store_state(Some(next), Some(announcement)))
        };
        let mut problems = Vec::from_iter(self.early_leaf());
        let writes = match self.first_step().or_else(advance) {
            Some(step) => Writes::First(step),
            None => {
                Writes::InOrder(issuance.repairs(self.own.as_ref(), &rotation, &mut problems)?)
            }
        };
        if let Some(wait) = issuance.secret.time_until_turn(&issuance.store) {
            rotation.requeue_after = Some(rotation.requeue_after.map_or(wait, |it| it.min(wait)));
        }
        Ok(Decided { rotation, writes, problems })
    }

    /// The warning for a leaf that had to come from the new CA before every namespace trusts that.
    fn early_leaf(&self) -> Option<Problem> {
        let (Issuance { inputs, trust, .. }, store) = (&self.issuance, &self.shared.store);
        let message = "has a leaf from a CA that some Pods may not trust yet, because the old CA's key is not here";
        let fix = format!("see what holds the rotation: certshift status {}", self.shared.object());
        (store.phase == Phase::Trusting && trust.record.issuer == Some(trust.stage.newest))
            .then(|| Problem::new(Code::ShortCut, &inputs.spec.secret, message, fix).warning())
    }

    fn first_step(&self) -> Option<Step> {
        let issuance @ Issuance { inputs, bundles, .. } = &self.issuance;
        let join = || {
            let is_moving = self.own.as_ref().is_some_and(|own| own.phase == Phase::Trusting);
            let why = format!("it moves onto {}", self.shared.object());
            let announcement = is_moving
                .then(|| Announcement::of_phase(Phase::Trusting, &why, ChangeKind::Routine));
            self.is_joining.then(|| issuance.store_state(self.own.clone(), announcement))
        };
        let drop_compromised = || {
            let next = member_store::without_compromised(
                self.own.as_ref()?,
                &inputs.spec.requests.compromised,
                inputs.wall(),
            )?;
            let why = "a CA that it is moving from was declared compromised, so the move ends with no wait";
            Some(issuance.store_state(
                Some(next),
                Some(Announcement::of_phase(Phase::Retiring, why, ChangeKind::ShortCut)),
            ))
        };
        let adoption = || {
            let cas: Vec<_> = bundles
                .to_adopt
                .iter()
                .filter(|ca| may_adopt(*inputs, self.shared, ca))
                .cloned()
                .collect();
            let at_rest =
                || member_store::begin(&self.shared.store, Vec::new(), Vec::new(), inputs.wall());
            issuance.adoption(&self.own.clone().unwrap_or_else(at_rest), &cas)
        };
        issuance
            .forget_write(self.ownership)
            .or_else(join)
            .or_else(drop_compromised)
            .or_else(adoption)
    }
}

/// The CAs that its Pods and callers need until they have moved. The one that signs keeps its key.
fn needed_cas(
    inputs: Inputs<'_>,
    shared: &SharedCa,
    prior: &PriorState,
    bundles: &Bundles<'_>,
    ownership: SecretOwnership,
) -> Vec<StoredCa> {
    let records = &prior.records;
    let has_own_ca =
        records.store.is_some() && records.member.is_none() && ownership == SecretOwnership::Ours;
    // A stored CA of its own says what `ca.crt` should hold, so an edit of that brings nothing in.
    let found = match has_own_ca {
        true => bundles.to_adopt.clone(),
        false => [usable_secret_cas(inputs), bundles.in_use.clone()].concat(),
    };
    let signer = records
        .store
        .as_ref()
        .and_then(|store| store.find(store.state().signer(inputs.wall())?.id));
    let stored = |certificate| match signer.filter(|signer| signer.certificate == certificate) {
        Some(signer) => signer.clone(),
        None => StoredCa { certificate, key: None },
    };
    let all = distinct(records.trusted().into_iter().chain(found));
    all.into_iter().filter(|ca| may_keep(inputs, shared, ca)).map(stored).collect()
}

/// Whether `ca` may be in this member's bundles beside the shared CAs.
fn may_keep(inputs: Inputs<'_>, shared: &SharedCa, ca: &Certificate) -> bool {
    !ca.validity().is_expired(inputs.wall())
        && !shared.store.bundle().contains(ca)
        && !shared.store.retired.iter().any(|it| it.certificate == *ca && it.was_compromised)
}

/// Whether a member takes `ca` over from a caBundle. One that the authority has retired is simply
/// still there, unless the leaf is from it, as after a time in no selected namespace.
fn may_adopt(inputs: Inputs<'_>, shared: &SharedCa, ca: &Certificate) -> bool {
    let is_retired = shared.store.retired.iter().any(|it| it.certificate == *ca);
    may_keep(inputs, shared, ca)
        && (!is_retired || root_of(inputs.observation.chain(), [ca]).is_some())
}

fn not_injected(shared: &SharedCa, field: &impl std::fmt::Display) -> Problem {
    let message = format!(
        "does not get the CA of {}, because cert-manager can sign any name with that",
        shared.object()
    );
    Problem::new(
        Code::Refused,
        field,
        message,
        "remove spec.authorityRef, so that this certificate has a CA of its own",
    )
}
