//! Decides when a step ends, whose turn it is, and who is sent the keys.

use std::collections::BTreeSet;
use std::time::Duration;

use certshift_core::gate::{
    Basis, Decision, Evidence, Gate, Phase, Soak, Stage, UnverifiedPolicy, Verdict,
};
use certshift_core::{Code, Problem, duration};
use certshift_node::{Position, Rotation, Signer, Step};
use jiff::Timestamp;

use super::member::Member;
use crate::rotation::records::Hold;

/// A load balancer, and the Service of the API, need a moment to find a server that is back.
const SOAK: Duration = Duration::from_secs(3);
/// client-go reads its token again once a minute.
const TOKEN_SOAK: Duration = Duration::from_secs(70);
/// An API server that still has an old CA publishes it again within a minute.
const PRUNE_SOAK: Duration = Duration::from_secs(70);

/// Three nodes restart everything well within this time, even if the kubelet backs off.
const MAX_TIME_FOR_STEP: Duration = Duration::from_secs(20 * 60);

/// Returns the nodes that hold the present step. Those that only wait for another come last.
pub(crate) fn node_holds(rotation: &Rotation, members: &[Member], now: Timestamp) -> Vec<Hold> {
    let mut awaited: Vec<_> =
        members.iter().filter(|member| !rotation.skipped.contains(&member.name)).collect();
    awaited.sort_by_key(|member| member.is_waiting(rotation, now));
    let holds = awaited.into_iter().filter_map(|member| {
        let reason = is_ahead(member, rotation)
            .then(|| "it has a later state than the ConfigMap".to_owned());
        Some(Hold {
            name: member.name.clone(),
            reason: reason.or_else(|| member.reason_to_hold(rotation, now))?,
        })
    });
    holds.collect()
}

/// A node that is ahead writes its state back. Another state with its counter could undo an abort.
pub(crate) fn may_publish(rotation: &Rotation, members: &[Member]) -> bool {
    !members.iter().any(|it| is_ahead(it, rotation) && !rotation.skipped.contains(&it.name))
}

fn is_ahead(member: &Member, rotation: &Rotation) -> bool {
    member.is_control_plane() && member.report.iter().any(|it| it.counter > rotation.counter)
}

/// `soak` comes from the last decision, and `clock` is monotonic. `Waiting` never opens.
pub(crate) fn decide(
    rotation: &Rotation,
    holds: &[Hold],
    soak: Option<&Soak<Position>>,
    clock: Duration,
) -> Decision<Position> {
    let verdicts = holds.iter().map(|Hold { name, reason }| Verdict {
        name: name.clone(),
        evidence: Evidence::Stale,
        basis: Some(Basis::Seen),
        detail: reason.clone(),
        still_trusts: Vec::new(),
    });
    let has_published_cas =
        [Signer::Cluster, Signer::FrontProxy].iter().any(|it| rotation.cas.contains_key(it));
    let has_renewed_tokens = rotation.step == Step::Kubelets && rotation.token_key.is_some();
    let gate = Gate {
        // The position tells the steps apart. Each needs its soak, as the gate's Trusting does.
        stage: &Stage { phase: Phase::Trusting, newest: rotation.position(), previous: Vec::new() },
        soak_time: match rotation.step {
            _ if has_renewed_tokens => TOKEN_SOAK,
            Step::Prune if has_published_cas => PRUNE_SOAK,
            Step::Enrol | Step::Distribute => Duration::ZERO,
            _ => SOAK,
        },
        unverified: UnverifiedPolicy::Hold,
        bundles: BTreeSet::new(),
        unwritten: &[],
        verdicts: &verdicts.collect::<Vec<_>>(),
        needs_fresh_evidence: rotation.step == Step::Wait,
    };
    gate.decide(soak, clock)
}

/// Returns a problem if the rotation has not moved on for a long time, and something holds it.
pub(crate) fn held_problem(rotation: &Rotation, holds: &[Hold], now: Timestamp) -> Option<Problem> {
    let is_late =
        rotation.is_active() && duration::between(rotation.progressed, now) > MAX_TIME_FOR_STEP;
    let Hold { name, reason } = holds.first().filter(|_| is_late)?;
    let message = format!("holds the rotation in {}: {reason}", rotation.step.phase());
    let abort = rotation.first_step_of_abort().map_or("", |_| "; or run certshift cluster abort");
    let fix = format!(
        "repair it; or delete its Node, or run the same command again with --skip-node{abort}"
    );
    Some(Problem::new(Code::RotationHeld, name, message, fix).warning())
}

pub(crate) fn at_step(rotation: &Rotation, step: Step, now: Timestamp) -> Rotation {
    let mut next = Rotation { step, progressed: now, turn: None, ..rotation.clone() };
    if step == Step::Done {
        next.sealed_keys.clear();
    }
    next
}

/// A worker keeps its turn until it has done the step, so that one kubelet that does not come back
/// stops the others from restarting. One that is skipped has a turn only while no other wants it.
pub(crate) fn next_turn<'a>(rotation: &Rotation, members: &'a [Member]) -> Option<&'a str> {
    let workers = members.iter().filter(|member| !member.is_control_plane());
    let (skipped, awaited): (Vec<_>, Vec<_>) =
        workers.partition(|member| rotation.skipped.contains(&member.name));
    let is_working = |member: &&Member| {
        let is_done = member.report_at(rotation).is_some_and(|it| it.lagging.is_empty());
        rotation.turn.as_ref() == Some(&member.name) && !is_done
    };
    let wants_turn = |member: &&Member| {
        member.fault.is_none() && member.report_at(rotation).is_some_and(|it| it.wants_turn)
    };
    let is_fit = |member: &&Member| {
        member.fault.is_none() && member.report_at(rotation).is_some_and(|it| !it.has_failed)
    };
    let choose = |workers: Vec<&'a Member>| {
        workers.iter().copied().find(is_working).or(workers.iter().copied().find(wants_turn))
    };
    let chosen = choose(awaited).or_else(|| choose(skipped.into_iter().filter(is_fit).collect()));
    chosen.map(|member| member.name.as_str())
}

/// Returns each control-plane node that waits for the keys, with its one-time key. Such a node's
/// report is signed with the cluster CA's key, over its name and the rotation's id.
pub(crate) fn recipients<'a>(
    rotation: &Rotation,
    members: &'a [Member],
) -> Vec<(&'a str, &'a str)> {
    let wanted = members.iter().filter(|member| member.is_control_plane()).filter_map(|member| {
        let report = member
            .report
            .as_ref()
            .filter(|it| it.position.as_ref().is_some_and(|at| at.id == rotation.id))?;
        Some((member.name.as_str(), report.recipient.as_deref()?))
    });
    wanted.collect()
}

/// An agent without the keys leaves the coordination to one that can send them.
pub(crate) fn may_coordinate(
    has_keys: bool,
    rotation: Option<&Rotation>,
    members: &[Member],
) -> bool {
    let holds_keys = |member: &Member| {
        let report = rotation.and_then(|rotation| member.report_at(rotation));
        member.fault.is_none() && report.is_some_and(|report| report.has_keys)
    };
    has_keys || !members.iter().filter(|it| it.is_control_plane()).any(holds_keys)
}
