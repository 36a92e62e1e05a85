//! Decides whether a node may carry out its plan now.
//!
//! Control-plane nodes take each step one at a time, under the renewal Lease, so that a step that
//! breaks one of them goes no further.

use certshift_core::Code;
use certshift_node::Rotation;

use super::member::Member;
use crate::policy::lease_silence::LeaseState;

/// What a node's plan would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    None,
    /// It writes files that no process has to restart for yet.
    Files,
    Restarts,
}

pub(crate) struct Situation<'a> {
    pub(crate) rotation: &'a Rotation,
    pub(crate) node_name: &'a str,
    pub(crate) work: Work,
    /// Whether the node has held the Lease in this step, or had nothing to do in it.
    pub(crate) has_begun: bool,
    /// The Lease and the control-plane nodes. This is `None` if the API does not answer.
    pub(crate) cluster: Option<(&'a LeaseState, &'a [Member])>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Permission {
    Idle,
    /// The node has the Lease from before its agent was stopped, and no longer needs it.
    Release,
    WriteFiles,
    TakeLease,
    Wait(String),
}

pub(crate) fn decide(situation: &Situation<'_>) -> Permission {
    let Situation { rotation, node_name, work, has_begun, cluster } = *situation;
    let (lease, members) = match (work, cluster) {
        (Work::None, Some((LeaseState::Ours, _))) => return Permission::Release,
        (Work::None, _) => return Permission::Idle,
        (Work::Files, _) if has_begun => return Permission::WriteFiles,
        (_, None) => return Permission::Wait("the API does not answer".to_owned()),
        (_, Some(cluster)) => cluster,
    };
    let mut peers =
        members.iter().filter(|it| it.name != node_name && !rotation.skipped.contains(&it.name));
    let fault_of = |peer: &Member| {
        let has_failed = peer.report_at(rotation).is_some_and(|report| report.has_failed);
        let fault = has_failed.then_some("has failed this step").or(peer.fault.as_deref())?;
        Some(format!("{} {fault}", peer.name))
    };
    // A node that has begun finishes, and so does one that is broken itself and goes back. Two such
    // nodes would otherwise wait for each other.
    let is_broken = members.iter().any(|it| it.name == node_name && it.fault.is_some());
    let must_go_on = has_begun || (rotation.is_aborting && is_broken);
    match (lease, peers.find_map(fault_of).filter(|_| !must_go_on)) {
        (LeaseState::HeldBy(holder), _) => {
            Permission::Wait(format!("{} has its turn", holder.name))
        }
        (_, Some(fault)) => Permission::Wait(fault),
        (LeaseState::Ours | LeaseState::Free, None) => Permission::TakeLease,
    }
}

/// What an error in a step means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorEffect {
    /// Something else has to end first, so the node tries again at once.
    Waits,
    /// The node logs it, and tries again later.
    BacksOff,
    /// The node backs off, and no other begins the step.
    FailsStep,
}

/// A node that has not begun, as when it could not reach the API to take the Lease, holds up no
/// other. Two such nodes would otherwise each wait for the other for ever.
pub(crate) fn effect_of(error: Code, has_begun: bool) -> ErrorEffect {
    match error {
        Code::AlreadyRunning | Code::LeaseLost | Code::WaitingForPeers => ErrorEffect::Waits,
        _ if has_begun => ErrorEffect::FailsStep,
        _ => ErrorEffect::BacksOff,
    }
}

/// Whether the node still reports an earlier error. One that holds up no other node ends with its
/// back-off, or a node that now only waits would be named as the cause. A failed step stays failed
/// until it is done.
pub(crate) fn keeps_error(effect: ErrorEffect, is_backing_off: bool) -> bool {
    is_backing_off || effect == ErrorEffect::FailsStep
}

/// After the rotation nobody hands out turns, so a worker that catches up then needs none.
pub(crate) fn may_worker_restart(rotation: &Rotation, node_name: &str) -> bool {
    rotation.turn.as_deref() == Some(node_name) || !rotation.is_active()
}
