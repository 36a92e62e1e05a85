//! Decides what an agent does with its node's plan.
//!
//! - A node restarts nothing without the Lease, unless an expiry is imminent and the API is gone.
//! - A halt, a closed window and an unhealthy peer hold a node until its expiry is near.
//! - A node that has begun under the Lease finishes, unless the agents are halted.

use certshift_core::{Code, Problem};
use certshift_node::{Deadline, Work};
use jiff::Timestamp;

use super::cluster::Cluster;
use super::lease_silence::{Holder, LeaseState};
use super::urgency::{MIN_LEASE_DURATION, Urgency, longest_brief_outage};

/// All that the decision depends on, besides the time.
pub(crate) struct Situation<'a> {
    pub(crate) work: Work,
    pub(crate) deadlines: &'a [Deadline],
    pub(crate) cluster: &'a Cluster,
    pub(crate) window_is_closed: bool,
    /// Whether the last renewal failed without the Lease, so that it could not halt the others.
    pub(crate) has_failed_alone: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    /// Take the Lease, and carry out the whole plan.
    Renew,
    /// Carry out the whole plan without the Lease, because of this problem.
    RenewAlone(Problem),
    /// Write the files, which interrupts nothing and renews the agent's own credentials. The restarts
    /// wait until this problem is gone.
    WriteFiles(Problem),
    /// Release the Lease, since this node is not going to use it.
    Release(Hold),
    Hold(Hold),
}

/// Why a node does not renew now.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    NothingDue,
    WindowClosed,
    LeaseHeldBy(String),
    Fault(Problem),
}

pub(crate) fn decide(situation: &Situation<'_>, now: Timestamp) -> Decision {
    let Situation { work, deadlines, cluster, .. } = *situation;
    let urgency = Urgency::of(deadlines, now);
    let without_api = |problem: &Problem| match work {
        Work::None => Decision::Hold(Hold::NothingDue),
        _ if must_write_files(work, urgency) => Decision::WriteFiles(problem.clone()),
        _ => Decision::Hold(Hold::Fault(problem.clone())),
    };
    match cluster {
        Cluster::Reachable { lease, halt, peers } => {
            let hold =
                reason_to_hold(situation, urgency, lease, halt.as_ref(), peers.problem.as_ref());
            match (hold, lease) {
                (Some(hold), LeaseState::Ours) => Decision::Release(hold),
                (Some(hold), _) => Decision::Hold(hold),
                (None, LeaseState::HeldBy(holder)) if must_wait_for(holder, urgency) => {
                    Decision::Hold(Hold::LeaseHeldBy(holder.name.clone()))
                }
                (None, _) => Decision::Renew,
            }
        }
        Cluster::Refusing(problem) => without_api(problem),
        Cluster::Silent { problem, duration } => {
            let is_gone =
                *duration >= longest_brief_outage(deadlines) || urgency == Urgency::Expired;
            if is_gone && urgency >= Urgency::Imminent {
                Decision::RenewAlone(problem.clone())
            } else {
                without_api(problem)
            }
        }
    }
}

/// Whether the files are written although the API refuses to show the Lease, or to hand it over.
pub(crate) fn must_write_files(work: Work, urgency: Urgency) -> bool {
    work == Work::Files && urgency >= Urgency::Critical
}

/// Whether the failure of a step under the Lease halts all agents.
pub(crate) fn halts_agents(failure: &Problem) -> bool {
    failure.code != Code::LeaseLost
}

/// A holder that is at work renews its Lease every few seconds. The rest of a long Lease only keeps
/// the turn for that agent's successor, which is not worth an expiry.
fn must_wait_for(holder: &Holder, urgency: Urgency) -> bool {
    urgency < Urgency::Imminent || holder.silent_for < MIN_LEASE_DURATION
}

/// The first rule that applies decides.
fn reason_to_hold(
    situation: &Situation<'_>,
    urgency: Urgency,
    lease: &LeaseState,
    halt: Option<&Problem>,
    unhealthy_peer: Option<&Problem>,
) -> Option<Hold> {
    let has_begun = *lease == LeaseState::Ours && situation.work != Work::Files;
    if situation.work == Work::None {
        // The plan then only verifies the node, whose last restart may still be under way.
        let must_verify = has_begun || (situation.has_failed_alone && halt.is_none());
        return (!must_verify).then_some(Hold::NothingDue);
    }
    if urgency >= Urgency::Near {
        return None;
    }
    if let Some(halt) = halt {
        return Some(Hold::Fault(halt.clone()));
    }
    if has_begun {
        return None;
    }
    if situation.window_is_closed {
        return Some(Hold::WindowClosed);
    }
    unhealthy_peer.cloned().map(Hold::Fault)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use certshift_core::duration;

    use super::*;
    use crate::policy::cluster::PeerHealth;

    /// `facts` are words for what differs from a healthy cluster with a free Lease and an open window.
    fn decision(work: Work, days_left: u64, facts: &str) -> String {
        let has = |fact| facts.split(' ').any(|word| word == fact);
        let problem = |code| Problem::new(code, "", "", "");
        let silent = |seconds| Cluster::Silent {
            problem: problem(Code::Unreachable),
            duration: Duration::from_secs(seconds),
        };
        let held = |seconds| {
            LeaseState::HeldBy(Holder {
                name: "two".to_owned(),
                lapses_in: Duration::from_secs(600),
                silent_for: Duration::from_secs(seconds),
                was_seen_alive: true,
            })
        };
        let cluster = match () {
            () if has("refusing") => Cluster::Refusing(problem(Code::Forbidden)),
            () if has("blip") => silent(5),
            () if has("gone") => silent(30),
            () => Cluster::Reachable {
                lease: match () {
                    () if has("ours") => LeaseState::Ours,
                    () if has("theirs") => held(5),
                    () if has("silent") => held(60),
                    () => LeaseState::Free,
                },
                halt: has("halt").then(|| problem(Code::Halted)),
                peers: PeerHealth {
                    problem: has("peer").then(|| problem(Code::WaitingForPeers)),
                    ..PeerHealth::default()
                },
            },
        };
        let now = Timestamp::UNIX_EPOCH;
        let expires = duration::after(now, duration::days(days_left));
        let deadlines = [Deadline { expires, lead_time: duration::days(90) }];
        let situation = Situation {
            work,
            deadlines: if work == Work::None { &[] } else { &deadlines },
            cluster: &cluster,
            window_is_closed: has("closed"),
            has_failed_alone: has("failed-alone"),
        };
        let name = |hold| match hold {
            Hold::NothingDue => "idle",
            Hold::WindowClosed => "window",
            Hold::LeaseHeldBy(_) => "lease",
            Hold::Fault(problem) => Code::as_str(problem.code),
        };
        match decide(&situation, now) {
            Decision::Renew => "renew".to_owned(),
            Decision::RenewAlone(_) => "alone".to_owned(),
            Decision::WriteFiles(_) => "files".to_owned(),
            Decision::Release(hold) => format!("release {}", name(hold)),
            Decision::Hold(hold) => name(hold).to_owned(),
        }
    }

    #[test]
    fn the_decision_follows_the_table() {
        use Work::{Files, None, Restarts};
        for (work, days_left, facts, expected) in [
            (None, 0, "", "idle"),
            (None, 0, "gone", "idle"),
            (None, 0, "refusing", "idle"),
            (None, 0, "ours closed peer", "renew"),
            (None, 0, "ours halt", "renew"),
            (None, 0, "failed-alone", "renew"),
            (None, 0, "failed-alone theirs", "lease"),
            (None, 0, "failed-alone halt", "idle"),
            (Files, 80, "", "renew"),
            (Files, 80, "theirs", "lease"),
            (Files, 31, "closed", "window"),
            (Files, 31, "halt closed", "halted"),
            (Files, 31, "peer", "waiting-for-peers"),
            (Files, 31, "ours closed", "release window"),
            (Files, 29, "halt closed peer", "renew"),
            (Files, 0, "theirs", "lease"),
            (Files, 10, "silent", "lease"),
            (Files, 8, "silent", "renew"),
            (Restarts, 31, "closed", "window"),
            (Restarts, 31, "halt", "halted"),
            (Restarts, 31, "peer", "waiting-for-peers"),
            (Restarts, 31, "ours closed peer", "renew"),
            (Restarts, 31, "ours halt", "release halted"),
            (Restarts, 29, "ours halt", "renew"),
            (Restarts, 80, "gone", "unreachable"),
            (Restarts, 8, "gone", "alone"),
            (Restarts, 0, "refusing", "forbidden"),
            (Files, 10, "gone", "unreachable"),
            (Files, 8, "gone halt closed", "alone"),
            (Files, 8, "blip", "unreachable"),
            (Files, 2, "blip", "files"),
            (Files, 0, "blip", "alone"),
            (Files, 8, "refusing", "forbidden"),
            (Files, 2, "refusing", "files"),
            (Files, 0, "refusing", "files"),
        ] {
            assert_eq!(decision(work, days_left, facts), expected, "{work:?} {days_left}d {facts}");
        }
    }

    #[test]
    fn the_api_server_restarts_only_among_enough_healthy_peers() {
        let unhealthy = Problem::new(Code::WaitingForPeers, "", "", "");
        for (healthy, problem, has_own_node, expected) in [
            (2, None, true, true),
            (1, None, true, false),
            (2, Some(unhealthy.clone()), true, false),
            (2, None, false, false),
        ] {
            let peers = PeerHealth { healthy, total: 2, problem, has_own_node };
            let cluster = Cluster::Reachable { lease: LeaseState::Free, halt: None, peers };
            assert_eq!(cluster.allows_api_restart(2), expected, "{healthy} {has_own_node}");
        }
        assert!(!Cluster::Refusing(unhealthy).allows_api_restart(0));
    }
}
