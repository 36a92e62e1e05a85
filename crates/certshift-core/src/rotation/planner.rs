//! The planner: an ordered list of checks, of which the first that applies supplies the plan and
//! its reason.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::{Authority, Now, Observed, Soak, State, leaves};
use crate::gate::{Decision, Evidence, Gate, Phase, Terms, Verdict};
use crate::{Fingerprint, duration};

/// The reason describes this many holds. `held_by` names them all.
const NAMED_HOLDS: usize = 2;

pub const X509_TERMS: Terms = Terms { signer: "CA", credential: "leaf" };

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The steps, to be carried out in order. A step that changes the state is always the only one,
    /// so that a phase and its key are stored before anything acts on them.
    pub steps: Vec<Step>,
    /// Tells a person why these steps are taken, or what is being waited for.
    pub reason: String,
    /// Whether the steps skip a wait. That may fail some TLS handshakes, so it must be reported as
    /// a warning.
    pub short_cut: bool,
    pub consumers: Vec<Verdict>,
    /// The bundles, leaves and consumers that hold the rotation up.
    pub held_by: Vec<String>,
    /// The soak in progress, which the caller passes to the next plan.
    pub soak: Option<Soak>,
    /// Whether the phase ends as soon as fresh evidence agrees.
    pub awaits_evidence: bool,
    /// Whether the CAs that leave the bundles were declared compromised.
    pub retires_compromised: bool,
    /// How long until the plan changes through time alone.
    pub requeue_after: Option<Duration>,
}

impl Plan {
    /// The signer and the reason, if `leaves[index]` is to be replaced.
    pub fn renewal(&self, index: usize) -> Option<(Fingerprint, &'static str)> {
        self.steps.iter().find_map(|step| match step {
            Step::Issue { leaf, signer, reason } if *leaf == index => Some((*signer, *reason)),
            _ => None,
        })
    }

    /// Whether the plan ends a phase because of the evidence about consumers, which must then be
    /// fresh.
    pub fn rests_on_evidence(&self) -> bool {
        !self.short_cut && matches!(self.steps.as_slice(), [Step::Advance(_)])
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Make a CA and store it as the newest. Destroy the key of every CA that has none in
    /// `previous`.
    NewAuthority { phase: Phase, previous: Vec<Authority> },
    /// Store this state. Destroy the key of every CA that has none in it.
    Advance(State),
    /// Write the state's trusted CAs to `bundles[bundle]`.
    Publish { bundle: usize },
    /// Write a new key and certificate to `leaves[leaf]`.
    Issue { leaf: usize, signer: Fingerprint, reason: &'static str },
}

pub fn plan(observed: &Observed, now: Now) -> Plan {
    let Some(state) = &observed.state else { return first_authority(observed, now.wall) };
    let mut plan = replace_compromised(observed, state)
        .or_else(|| replace_future_authority(observed, state, now.wall))
        .or_else(|| wait_for_clock(state, now.wall))
        .or_else(|| recover_from_older_state(observed, state, now.wall))
        .or_else(|| begin_rotation(observed, state, now.wall))
        .or_else(|| advance_at_deadline(observed, state, now.wall))
        .unwrap_or_else(|| converge(observed, state, now));
    plan.consumers = verdicts(observed, state);
    plan
}

/// Plans like [`plan`] for a CA that is made elsewhere: it may end a phase, but makes no CA.
pub fn finish(observed: &Observed, state: &State, now: Now) -> Plan {
    let plan = wait_for_clock(state, now.wall)
        .or_else(|| advance_at_deadline(observed, state, now.wall))
        .unwrap_or_else(|| converge(observed, state, now));
    Plan { consumers: verdicts(observed, state), ..plan }
}

/// Plans the repairs for a rotation whose phases are decided elsewhere, and finds what holds it here.
pub fn follow(observed: Observed, state: &State, now: Now) -> Plan {
    let observed = Observed { soak: None, needs_fresh_evidence: true, ..observed };
    let plan = wait_for_clock(state, now.wall).unwrap_or_else(|| converge(&observed, state, now));
    Plan { consumers: verdicts(&observed, state), soak: None, awaits_evidence: false, ..plan }
}

/// With no state, the CAs already in the bundles are kept until a rotation has replaced them.
fn first_authority(observed: &Observed, now: Timestamp) -> Plan {
    let mut previous: Vec<Authority> = Vec::new();
    for found in observed.bundles.iter().flat_map(|bundle| &bundle.holds) {
        if !found.validity.is_expired(now) && previous.iter().all(|known| known.id != found.id) {
            previous.push(found.without_key());
        }
    }
    if previous.is_empty() {
        return single(
            Step::NewAuthority { phase: Phase::Steady, previous },
            "there was no CA yet",
        );
    }
    let reason = "the bundles hold a CA whose key is not here, so a rotation replaces it";
    single(Step::NewAuthority { phase: Phase::Trusting, previous }, reason)
}

fn replace_compromised(observed: &Observed, state: &State) -> Option<Plan> {
    state.trusted().find(|authority| observed.requests.compromised.contains(&authority.id))?;
    let reason = "the CA was declared compromised, so it is replaced with no wait";
    Some(Plan { retires_compromised: true, ..short_cut(replace_all(state), reason) })
}

/// No peer accepts a CA that was made under a clock that ran ahead. If an older CA still works, an
/// ordinary rotation replaces it.
fn replace_future_authority(observed: &Observed, state: &State, now: Timestamp) -> Option<Plan> {
    if !observed.is_clock_confirmed || now >= state.newest.validity.not_before {
        return None;
    }
    if state.trusted().any(|ca| ca.validity.contains(now)) {
        let previous = state.trusted().filter(|ca| ca.validity.contains(now)).copied().collect();
        let reason = "the newest CA was made under a clock that ran ahead";
        return Some(single(Step::NewAuthority { phase: Phase::Trusting, previous }, reason));
    }
    let reason = "the CA was made under a clock that ran ahead, so it is replaced with no wait";
    Some(short_cut(replace_all(state), reason))
}

fn replace_all(state: &State) -> Step {
    let previous = state.previous.iter().chain([&state.newest]).map(|ca| ca.without_key());
    Step::NewAuthority { phase: Phase::Retiring, previous: previous.collect() }
}

/// Writes nothing while the clock is before the CA's start. A certificate issued then would be out
/// of date for every peer whose clock is right.
fn wait_for_clock(state: &State, now: Timestamp) -> Option<Plan> {
    let start = Some(state.newest.validity.not_before).filter(|start| now < *start)?;
    let reason =
        format!("nothing is written, because the clock is before the CA's start at {start}");
    Some(Plan { reason, requeue_after: Some(duration::between(now, start)), ..Plan::default() })
}

/// A state that was restored from a backup does not know the CA that has since taken over. Going
/// back to the restored CA would cut every consumer off, and might revive a CA that was
/// compromised.
fn recover_from_older_state(observed: &Observed, state: &State, now: Timestamp) -> Option<Plan> {
    let is_known = |id| state.previous.iter().chain([&state.newest]).any(|ca| ca.id == id);
    let issuers = || observed.leaves.iter().filter_map(|leaf| leaf.stored?.issuer);
    let is_successor = |ca: &Authority| {
        ca.validity.contains(now) && ca.validity.not_before >= state.newest.validity.not_before
    };
    let mut published = observed.bundles.iter().flat_map(|bundle| &bundle.holds);
    let has_successor =
        published.any(|ca| is_successor(ca) && issuers().any(|issuer| issuer == ca.id));
    (has_successor && !issuers().any(is_known)).then(|| first_authority(observed, now))
}

/// A new rotation may begin in any phase, so that one that is held for long does not outlast its
/// new CA.
fn begin_rotation(observed: &Observed, state: &State, now: Timestamp) -> Option<Plan> {
    let newest = state.newest;
    let checks = [
        (newest.validity.is_expired(now), "the CA has expired"),
        (!newest.has_key, "the CA's key is lost"),
        (
            now >= newest.validity.due(observed.policy.lifetime),
            "the CA is two thirds through its life",
        ),
        (observed.requests.authorities.contains(&newest.id), "a new CA was asked for"),
    ];
    let (_, reason) = checks.into_iter().find(|(applies, _)| *applies)?;

    // A CA that never got through Trusting must not become the signer.
    let outgoing = |ca: &Authority| {
        if state.phase == Phase::Trusting && ca.id == newest.id { ca.without_key() } else { *ca }
    };
    let still_needed = |ca: &Authority| ca.id == newest.id || !ca.validity.is_expired(now);
    let previous = state.trusted().map(outgoing).filter(still_needed).collect();
    Some(single(Step::NewAuthority { phase: Phase::Trusting, previous }, reason))
}

fn advance_at_deadline(observed: &Observed, state: &State, now: Timestamp) -> Option<Plan> {
    if now < deadline(observed, state, now)? {
        return None;
    }
    let reason = match state.phase {
        Phase::Trusting if !state.previous.iter().all(|old| old.validity.is_expired(now)) => {
            "a leaf that the old CA cannot extend is about to expire, so Trusting ends early"
        }
        _ => "the old CA has expired, so there is nothing left to wait for",
    };
    Some(short_cut(Step::Advance(next_phase(state)), reason))
}

/// The time after which waiting would do more harm than ending the phase.
fn deadline(observed: &Observed, state: &State, now: Timestamp) -> Option<Timestamp> {
    let old_end =
        state.previous.iter().map(|old| old.validity.not_after).max().unwrap_or(Timestamp::MIN);
    match state.phase {
        Phase::Trusting => {
            let stored = observed.leaves.iter().filter_map(|leaf| leaf.stored.as_ref());
            let ends = stored.map(|leaf| leaves::latest_expiry(leaf, state.signer(now)));
            ends.map(|end| duration::before(end, observed.policy.soak)).chain([old_end]).min()
        }
        Phase::Switching => Some(old_end),
        Phase::Steady | Phase::Retiring => None,
    }
}

/// Repairs bundles, then leaves, and moves on once the gate opens.
fn converge(observed: &Observed, state: &State, now: Now) -> Plan {
    let mut plan = repairs(observed, state, now.wall);
    let leaves_due =
        observed.leaves.iter().filter_map(|leaf| Some(leaf.stored?.validity.due(leaf.lifetime)));
    let ca_due = state.newest.validity.due(observed.policy.lifetime);
    let next = leaves_due
        .chain([ca_due])
        .chain(deadline(observed, state, now.wall))
        .filter(|time| *time > now.wall)
        .min();
    plan.requeue_after = next.map(|time| duration::between(now.wall, time));

    if state.phase == Phase::Steady {
        plan.held_by.clear();
        plan.reason = format!("the next CA rotation begins at {ca_due:.0}");
        return plan;
    }
    let verdicts = verdicts(observed, state);
    let gate = Gate {
        stage: &state.stage(),
        soak_time: observed.policy.soak,
        unverified: observed.policy.unverified,
        bundles: observed.bundles.iter().map(|bundle| bundle.name.clone()).collect(),
        unwritten: &plan.held_by,
        verdicts: &verdicts,
        needs_fresh_evidence: observed.needs_fresh_evidence,
    };
    match gate.decide(observed.soak.as_ref(), now.monotonic) {
        Decision::Held(holds) => {
            let mut waits: Vec<_> =
                holds.iter().take(NAMED_HOLDS).map(ToString::to_string).collect();
            if holds.len() > NAMED_HOLDS {
                waits.push(format!("and {} more", holds.len() - NAMED_HOLDS));
            }
            plan.reason = format!("waiting, because {}", waits.join("; "));
            plan.held_by = holds.into_iter().map(|hold| hold.name).collect();
        }
        Decision::Soaking { soak, left } => {
            plan.reason = soaking(observed, state.phase, &verdicts);
            plan.requeue_after = Some(plan.requeue_after.map_or(left, |later| later.min(left)));
            plan.soak = Some(soak);
        }
        Decision::AwaitingEvidence(soak) => {
            plan.reason = soaking(observed, state.phase, &verdicts);
            (plan.soak, plan.awaits_evidence) = (Some(soak), true);
        }
        Decision::Open => {
            return single(Step::Advance(next_phase(state)), proof(state.phase, &verdicts));
        }
    }
    plan
}

fn repairs(observed: &Observed, state: &State, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    let trusted = state.trusted_ids();
    for (index, bundle) in observed.bundles.iter().enumerate() {
        if bundle.holds.iter().map(|authority| authority.id).collect::<BTreeSet<_>>() != trusted {
            plan.steps.push(Step::Publish { bundle: index });
            plan.held_by.push(bundle.name.clone());
        }
    }
    for (index, leaf) in observed.leaves.iter().enumerate() {
        if let Some((signer, reason)) = leaves::renewal(leaf, state, &observed.requests, now) {
            plan.steps.push(Step::Issue { leaf: index, signer, reason });
        }
        let switched = leaf.stored.is_some_and(|stored| stored.issuer == Some(state.newest.id));
        if state.phase != Phase::Trusting && !switched && !plan.held_by.contains(&leaf.name) {
            plan.held_by.push(leaf.name.clone());
        }
    }
    plan
}

fn soaking(observed: &Observed, phase: Phase, verdicts: &[Verdict]) -> String {
    let (time, proof) = (duration::format(observed.policy.soak), proof(phase, verdicts));
    match phase {
        Phase::Retiring => format!("checking once more that {proof}"),
        _ => format!("soaking for {time}, now that {proof}"),
    }
}

/// Describes what has been verified in this phase, and names the consumers that have not.
fn proof(phase: Phase, verdicts: &[Verdict]) -> String {
    let written = match phase {
        Phase::Steady | Phase::Trusting => "every bundle has the new CA",
        Phase::Switching => "every leaf is from the new CA",
        Phase::Retiring => "no bundle has the old CA",
    };
    let unproven: Vec<_> = verdicts
        .iter()
        .filter(|verdict| verdict.evidence == Evidence::Unverified)
        .map(|verdict| &*verdict.name)
        .collect();
    match unproven.as_slice() {
        [] if verdicts.is_empty() => format!("{written} (there is no consumer to verify)"),
        [] => format!("{written} and every consumer is current"),
        names => format!("{written} (unproven: {})", names.join(", ")),
    }
}

fn next_phase(state: &State) -> State {
    let phase = state.phase.next();
    let previous = match phase {
        Phase::Trusting | Phase::Switching => state.previous.clone(),
        Phase::Retiring => state.previous.iter().map(|old| old.without_key()).collect(),
        Phase::Steady => Vec::new(),
    };
    State { phase, newest: state.newest, previous }
}

fn verdicts(observed: &Observed, state: &State) -> Vec<Verdict> {
    let stage = state.stage();
    observed.consumers.iter().map(|consumer| Verdict::of(consumer, &stage, X509_TERMS)).collect()
}

fn single(step: Step, reason: impl Into<String>) -> Plan {
    Plan { steps: vec![step], reason: reason.into(), ..Plan::default() }
}

fn short_cut(step: Step, reason: &str) -> Plan {
    Plan { short_cut: true, ..single(step, reason) }
}
