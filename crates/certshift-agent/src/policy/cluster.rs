//! What an agent knows about the rest of the cluster, from its latest request and those before it.

use std::time::{Duration, Instant};

use certshift_core::Problem;
use certshift_kube::ApiError;
use certshift_kube::client::ApiFailure;

use super::lease_silence::{HeldLease, LeaseSilence, LeaseState};

pub(crate) enum Cluster {
    Reachable {
        lease: LeaseState,
        halt: Option<Problem>,
        peers: PeerHealth,
    },
    /// The API may work for the other nodes, and one of them may be renewing.
    Refusing(Problem),
    /// The API has given no answer, or none from etcd, for this long.
    Silent {
        problem: Problem,
        duration: Duration,
    },
}

#[derive(Default)]
pub(crate) struct PeerHealth {
    /// The number of other control-plane nodes.
    pub(crate) total: usize,
    pub(crate) healthy: usize,
    /// The problem of the first one that is not healthy, or why they could not be listed.
    pub(crate) problem: Option<Problem>,
    /// Without a Node of its own name, the agent may be counting its own node as a peer.
    pub(crate) has_own_node: bool,
}

/// The API's answers to one round of requests.
pub(crate) struct Answers {
    pub(crate) lease: Option<HeldLease>,
    /// The failed renewal that halts all agents, if there is one.
    pub(crate) halt: Option<Problem>,
    pub(crate) peers: PeerHealth,
}

/// Why a round of requests has no answers.
pub(crate) enum ApiFault {
    Refusal(Problem),
    NoAnswer(Problem),
}

#[derive(Default)]
pub(crate) struct ClusterHistory {
    lease: LeaseSilence,
    silent_since: Option<Instant>,
}

impl Cluster {
    pub(crate) fn allows_api_restart(&self, peers_needed: usize) -> bool {
        let Self::Reachable { peers, .. } = self else { return false };
        peers.has_own_node && peers.problem.is_none() && peers.healthy >= peers_needed
    }
}

impl From<ApiError> for ApiFault {
    fn from(error: ApiError) -> Self {
        match error.failure {
            ApiFailure::NoResponse(_) | ApiFailure::Refused { status: 500.., .. } => {
                Self::NoAnswer(error.into())
            }
            _ => Self::Refusal(error.into()),
        }
    }
}

impl ClusterHistory {
    pub(crate) fn record(
        &mut self,
        node_name: &str,
        answers: Result<Answers, ApiFault>,
        now: Instant,
    ) -> Cluster {
        let silent_since = self.silent_since.take().unwrap_or(now);
        if answers.is_err() {
            self.lease.record_failed_read();
        }
        match answers {
            Ok(Answers { lease, halt, peers }) => {
                self.lease.record_read(lease, now);
                let lease = self.lease.state_for(node_name);
                Cluster::Reachable { lease, halt, peers }
            }
            Err(ApiFault::Refusal(problem)) => Cluster::Refusing(problem),
            Err(ApiFault::NoAnswer(problem)) => {
                self.silent_since = Some(silent_since);
                Cluster::Silent { problem, duration: now.duration_since(silent_since) }
            }
        }
    }
}
