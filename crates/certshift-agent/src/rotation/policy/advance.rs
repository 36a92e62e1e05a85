//! Decides when a step ends, whose turn it is, and who is sent the keys.

use std::collections::BTreeSet;
use std::time::Duration;

use certshift_core::gate::{
    Basis, Decision, Evidence, Gate, Phase, Soak, Stage, UnverifiedPolicy, Verdict,
};
use certshift_core::{Code, Problem, duration};
use certshift_node::{ClusterPhase, Position, Rotation, Step};
use jiff::Timestamp;

use super::member::Member;
use crate::rotation::records::Holdup;

/// A load balancer, and the Service of the API, need a moment to find a server that is back.
const SOAK: Duration = Duration::from_secs(3);
/// client-go reads its token again once a minute.
const TOKEN_SOAK: Duration = Duration::from_secs(70);

/// Three nodes restart everything well within this time, even if the kubelet backs off.
const MAX_TIME_FOR_STEP: Duration = Duration::from_secs(20 * 60);

/// Returns the nodes that hold the present step.
pub(crate) fn node_holdups(rotation: &Rotation, members: &[Member], now: Timestamp) -> Vec<Holdup> {
    let awaited = members.iter().filter(|member| !rotation.skipped.contains(&member.name));
    let holdups = awaited.filter_map(|member| {
        let counter =
            member.report.as_ref().filter(|_| member.is_control_plane()).map(|it| it.counter);
        let is_ahead = counter > Some(rotation.counter);
        let reason = is_ahead.then(|| "it has a later state than the ConfigMap".to_owned());
        Some(Holdup {
            name: member.name.clone(),
            reason: reason.or_else(|| member.holdup(rotation, now))?,
        })
    });
    holdups.collect()
}

/// `soak` comes from the last decision, and `clock` is monotonic. `Waiting` never opens.
pub(crate) fn decide(
    rotation: &Rotation,
    holdups: &[Holdup],
    soak: Option<&Soak<Position>>,
    clock: Duration,
) -> Decision<Position> {
    let verdicts = holdups.iter().map(|Holdup { name, reason }| Verdict {
        name: name.clone(),
        evidence: Evidence::Stale,
        basis: Some(Basis::Seen),
        detail: reason.clone(),
        still_trusts: Vec::new(),
    });
    let phase = match rotation.step.phase() {
        ClusterPhase::Preparing | ClusterPhase::Trusting => Phase::Trusting,
        ClusterPhase::Switching | ClusterPhase::Waiting => Phase::Switching,
        ClusterPhase::Retiring | ClusterPhase::Steady => Phase::Retiring,
    };
    let has_renewed_tokens = rotation.step == Step::Kubelets && rotation.token_key.is_some();
    let gate = Gate {
        stage: &Stage { phase, newest: rotation.position(), previous: Vec::new() },
        soak_time: match rotation.step {
            _ if has_renewed_tokens => TOKEN_SOAK,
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
pub(crate) fn held_problem(
    rotation: &Rotation,
    holdups: &[Holdup],
    now: Timestamp,
) -> Option<Problem> {
    let is_late =
        rotation.is_active() && duration::between(rotation.progressed, now) > MAX_TIME_FOR_STEP;
    let Holdup { name, reason } = holdups.first().filter(|_| is_late)?;
    let message = format!("holds the rotation in {}: {reason}", rotation.step.phase());
    let fix = "repair it; or delete its Node, or run the same command again with --skip-node; or run certshift cluster abort";
    Some(Problem::new(Code::RotationHeld, name, message, fix).warning())
}

pub(crate) fn at_step(rotation: &Rotation, step: Step, now: Timestamp) -> Rotation {
    let mut next = Rotation { step, progressed: now, turn: None, ..rotation.clone() };
    if step == Step::Done {
        next.parcels.clear();
    }
    next
}

/// A worker keeps its turn until it has done the step, so that one kubelet that does not come back
/// stops the others from restarting.
pub(crate) fn next_turn<'a>(rotation: &Rotation, members: &'a [Member]) -> Option<&'a str> {
    let workers = members.iter().filter(|member| !member.is_control_plane());
    let holder = workers.clone().find(|member| {
        let is_done = member.report_at(rotation).is_some_and(|it| it.lagging.is_empty());
        let is_given_up = rotation.skipped.contains(&member.name)
            && member.report_at(rotation).is_none_or(|it| it.has_failed || member.fault.is_some());
        rotation.turn.as_ref() == Some(&member.name) && !is_done && !is_given_up
    });
    let wants_turn = |member: &&Member| {
        let is_skipped = rotation.skipped.contains(&member.name);
        member.fault.is_none()
            && member
                .report_at(rotation)
                .is_some_and(|it| it.wants_turn && !(is_skipped && it.has_failed))
    };
    holder.or(workers.clone().find(wants_turn)).map(|member| member.name.as_str())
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
