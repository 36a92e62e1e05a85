//! Decides about the shared CA itself: the first one, a lost one, and the end of each phase.

use std::collections::BTreeSet;
use std::time::Duration;

use certshift_core::gate::{Hold, Phase, Seen, UnverifiedPolicy};
use certshift_core::read::Contents;
use certshift_core::rotation::{
    self, Authority, Bundle, CaStore, Consumer, Leaf, Now, Observed, StoredLeaf,
};
use certshift_core::{Certificate, Code, Problem, duration};
use jiff::Timestamp;

use super::participants::{Participants, holding};
use crate::announcement::{Announcement, ChangeKind};
use crate::authorities::memory::Memory;
use crate::authorities::observation::Observation;
use crate::authorities::spec::AuthoritySpec;
use crate::clocks::Clocks;

/// A warning names this many of the consumers that `maxHold` leaves behind.
const NAMED_LAGGARDS: usize = 5;
/// Past `maxHold`, a participant has this long to look at its Pods once more.
const MAX_EVIDENCE_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub(super) observation: &'a Observation,
    pub(super) spec: &'a AuthoritySpec,
    pub(super) clocks: Clocks,
}

/// A new state that has not been stored yet.
pub(super) struct Change {
    pub(super) store: CaStore,
    pub(super) announcement: Announcement,
}

/// What holds a phase besides the participants.
pub(super) struct Holds {
    /// `maxHold` does not end this one.
    pub(super) firm: Option<Hold>,
    pub(super) ca_bundles: Vec<Hold>,
}

pub(super) struct Decided {
    pub(super) rotation: rotation::Plan,
    pub(super) change: Option<Change>,
    /// Says whom the phase goes on without, once `maxHold` has passed.
    pub(super) left_behind: Option<Problem>,
}

/// The CAs that the status last showed as trusted. Only an administrator can write that, unlike the
/// bundles themselves, so a lost state is recovered from there.
pub(super) fn last_published(Inputs { observation, spec, .. }: Inputs<'_>) -> Vec<Certificate> {
    let pem = observation.resource.status.bundle.as_bytes();
    let mut cas = Contents::parse("", pem, None).unwrap_or_default().certificates;
    cas.retain(|ca| !spec.requests.compromised.contains(&ca.fingerprint()));
    cas
}

/// Whether `store` was restored from a backup that is older than a CA which is in use.
pub(super) fn is_outdated(store: &CaStore, published: &[Certificate], now: Timestamp) -> bool {
    published.iter().any(|ca| {
        store.find(ca.fingerprint()).is_none()
            && store.retired.iter().all(|retired| retired.certificate != *ca)
            && ca.validity().contains(now)
            && ca.validity().not_before >= store.newest.certificate.validity().not_before
    })
}

/// Makes a CA in place of a state that is missing or of no use. `in_use` stay until a rotation has
/// replaced them.
pub(super) fn begin(
    inputs: Inputs<'_>,
    known: Option<&CaStore>,
    in_use: &[Certificate],
) -> Result<Change, Problem> {
    let bundle = Bundle { name: String::new(), holds: in_use.iter().map(Authority::of).collect() };
    make_ca(
        inputs,
        &Observed { bundles: vec![bundle], ..planner_input(inputs, None) },
        known,
        in_use,
    )
}

/// Begins a rotation now, as if it had been asked for.
pub(super) fn rotate(inputs: Inputs<'_>, store: &CaStore) -> Result<Change, Problem> {
    let mut observed = planner_input(inputs, Some(store));
    observed.requests.authorities.insert(store.newest.certificate.fingerprint());
    make_ca(inputs, &observed, Some(store), &[])
}

pub(super) fn decide(
    inputs: Inputs<'_>,
    store: &CaStore,
    participants: &Participants<'_>,
    holds: &Holds,
    memory: &mut Memory,
) -> Result<Decided, Problem> {
    let Inputs { spec, clocks, .. } = inputs;
    let unchecked = participants.unchecked_hold();
    let mut consumers = participants.consumers();
    consumers.extend(holds.ca_bundles.iter().chain(&unchecked).map(holding));
    let limit = spec
        .max_hold
        .filter(|_| store.phase != Phase::Steady)
        .map(|it| duration::after(store.since, it));
    let is_overdue = limit.is_some_and(|limit| clocks.wall() >= limit);
    let laggards: Vec<_> =
        consumers.extract_if(.., |it| is_overdue && lags(it, spec.policy.unverified)).collect();
    consumers.splice(..0, holds.firm.iter().map(holding));

    let asked = memory.gate.awaits_evidence_since;
    let has_waited =
        is_overdue && asked.is_some_and(|at| clocks.monotonic >= at + MAX_EVIDENCE_WAIT);
    let observed = Observed {
        consumers,
        soak: memory.gate.soak.clone(),
        needs_fresh_evidence: !participants.are_fresh(asked) && !has_waited,
        leaves: longest_lived_leaf(store, clocks.wall()).into_iter().collect(),
        ..planner_input(inputs, Some(store))
    };
    let now = Now { wall: clocks.wall(), monotonic: memory.gate.soak_clock.read(clocks.monotonic) };
    let mut rotation = rotation::plan(&observed, now);
    let unobserved =
        participants.workloads.iter().filter(|it| it.is_unobserved).map(|it| &it.verdict.name);
    let unobserved: BTreeSet<_> = unobserved.chain(unchecked.as_ref().map(|it| &it.name)).collect();
    memory.gate.note(
        &rotation,
        |held_by| held_by.iter().all(|it| unobserved.contains(it)),
        clocks.monotonic,
    );

    let left_behind = left_behind(inputs, &laggards);
    if let Some(problem) = left_behind.as_ref().filter(|_| rotation.held_by.is_empty()) {
        rotation.short_cut |= rotation.rests_on_evidence();
        rotation.reason = format!("it {}", problem.message);
    }
    if let Some(limit) = limit.filter(|_| !is_overdue) {
        let wait = duration::between(clocks.wall(), limit);
        rotation.requeue_after = Some(rotation.requeue_after.map_or(wait, |it| it.min(wait)));
    }
    let next = CaStore::after(Some(store), &rotation, spec.policy, &[], clocks.wall())?;
    let change = next
        .map(|next| Change { announcement: Announcement::of(&next, &rotation), store: next.store });
    Ok(Decided { rotation, change, left_behind })
}

impl Change {
    /// The same change for a reason that is no cause for a warning.
    pub(super) fn routine(mut self, line: &str) -> Self {
        self.announcement.line = format!("{}: {line}", self.store.phase);
        self.announcement.kind = ChangeKind::Routine;
        self
    }
}

fn planner_input(
    Inputs { observation, spec, clocks }: Inputs<'_>,
    store: Option<&CaStore>,
) -> Observed {
    Observed {
        policy: spec.policy,
        state: store.map(CaStore::state),
        bundles: Vec::new(),
        leaves: Vec::new(),
        consumers: Vec::new(),
        requests: spec.requests.clone(),
        soak: None,
        needs_fresh_evidence: true,
        // Two clocks that agree may still both have been set back.
        is_clock_confirmed: clocks.agree() && clocks.wall() >= observation.state.created,
    }
}

/// Stands for all leaves in `Trusting`. None outlives the old CA, so the planner ends that phase in
/// time for them to be replaced.
fn longest_lived_leaf(store: &CaStore, now: Timestamp) -> Option<Leaf> {
    let state = Some(store.state()).filter(|state| state.phase == Phase::Trusting)?;
    let old = state.signer(now).or(state.previous.iter().max_by_key(|ca| ca.validity.not_after))?;
    let stored =
        StoredLeaf { id: old.id, issuer: Some(old.id), validity: old.validity, as_specified: true };
    Some(Leaf { name: String::new(), lifetime: old.validity.lifetime(), stored: Some(stored) })
}

fn make_ca(
    inputs: Inputs<'_>,
    observed: &Observed,
    known: Option<&CaStore>,
    published: &[Certificate],
) -> Result<Change, Problem> {
    let wall = inputs.clocks.wall();
    let plan = rotation::plan(observed, Now { wall, monotonic: Duration::ZERO });
    let next =
        CaStore::after(known, &plan, inputs.spec.policy, published, wall)?.ok_or_else(|| {
            let message = format!("gets no new CA: {}", plan.reason);
            Problem::new(
                Code::CannotIssue,
                inputs.observation.resource.object(),
                message,
                "check the clocks",
            )
        })?;
    Ok(Change { announcement: Announcement::of(&next, &plan), store: next.store })
}

fn lags(consumer: &Consumer, unverified: UnverifiedPolicy) -> bool {
    match consumer.issuer {
        Seen::Failed(_) => true,
        Seen::Unknown(_) => unverified == UnverifiedPolicy::Hold,
        Seen::Is(_) | Seen::Unused => false,
    }
}

fn left_behind(inputs: Inputs<'_>, laggards: &[Consumer]) -> Option<Problem> {
    laggards.first()?;
    let mut names: Vec<_> =
        laggards.iter().take(NAMED_LAGGARDS).map(|it| it.name.clone()).collect();
    if laggards.len() > NAMED_LAGGARDS {
        names.push(format!("and {} more", laggards.len() - NAMED_LAGGARDS));
    }
    let message =
        format!("has been held for longer than maxHold, and goes on without {}", names.join(", "));
    let fix = "restart or repair them now, or their TLS handshakes will fail";
    Some(Problem::new(Code::ShortCut, inputs.observation.resource.object(), message, fix).warning())
}
