//! Decides whether a node that has work may renew now. The caller acquires the lock afterwards.

use certshift_core::Problem;

use crate::local_node::ApiRestartPermission;
use crate::peers::PeerHealth;
use crate::preview::RenewalPreview;

/// All that the decision depends on, besides the preview.
pub(crate) struct Observation {
    /// The failed renewal that halts all agents, if there is one.
    pub(crate) halt: Option<Problem>,
    pub(crate) peers: PeerHealth,
    pub(crate) window_is_closed: bool,
    /// Whether an earlier agent on this node was stopped while it held the lock, and left restarts
    /// to make or to verify.
    pub(crate) must_finish: bool,
}

pub(crate) enum Decision {
    Renew(ApiRestartPermission),
    /// Only the API server needs a restart, and too few peers are healthy for that. The node's
    /// check reports what a person has to do.
    LeaveToAdministrator,
    WaitForWindow,
    Blocked(Problem),
}

/// The first rule that applies decides.
pub(crate) fn decide(
    preview: &RenewalPreview,
    observed: Observation,
    peers_for_api_restart: usize,
) -> Decision {
    let Observation { halt, peers, window_is_closed, must_finish } = observed;
    let api_restart = if peers.problem.is_none() && peers.healthy >= peers_for_api_restart {
        ApiRestartPermission::Allowed
    } else {
        ApiRestartPermission::Forbidden
    };
    if preview.only_api_restart_pending() && api_restart == ApiRestartPermission::Forbidden {
        return Decision::LeaveToAdministrator;
    }
    if preview.is_urgent() || must_finish {
        return Decision::Renew(api_restart);
    }
    if let Some(halt) = halt {
        return Decision::Blocked(halt);
    }
    if window_is_closed && !preview.only_restarts_pending() {
        return Decision::WaitForWindow;
    }
    if let Some(unhealthy_peer) = peers.problem {
        return Decision::Blocked(unhealthy_peer);
    }
    Decision::Renew(api_restart)
}
