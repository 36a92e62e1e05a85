//! Decides when a command that a person runs takes the renewal lock.

use std::time::Duration;

use certshift_core::{Code, Problem, duration};

use super::lease_silence::Holder;

const BY_HAND: &str = " (by hand)";
/// A holder that is at work renews its Lease several times within this time.
const MAX_SILENCE_AT_WORK: Duration = Duration::from_secs(30);
const TAKE_LEASE: &str = "if you know that it is not renewing, add --take-lease";

/// When a manual run takes the Lease from another node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takeover {
    WhenLapsed,
    AtOnce,
}

pub(crate) struct LeaseWait<'a> {
    /// The holder at the last read that succeeded.
    pub(crate) holder: Option<Holder>,
    /// While the API is silent, the holder may be restarting its API server.
    pub(crate) api_answers: bool,
    /// The name of this node, if its kubelet's certificate has one.
    pub(crate) node_name: Option<&'a str>,
    pub(crate) takeover: Takeover,
    pub(crate) elapsed: Duration,
    pub(crate) timeout: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ManualDecision {
    /// Take the Lease if the API answers, and otherwise go on without it.
    Proceed,
    WaitFor(Holder),
    GiveUp(Problem),
}

/// The caller holds the node's own lock, so no holder from this node is still at work.
pub(crate) fn decide(wait: LeaseWait<'_>) -> ManualDecision {
    let is_obstacle = |holder: &Holder| {
        wait.takeover == Takeover::WhenLapsed && wait.node_name != Some(node_of(&holder.name))
    };
    let Some(holder) = wait.holder.filter(is_obstacle) else { return ManualDecision::Proceed };
    // The timeout does not apply to a silent holder. Each run would count its silence anew, and a
    // run with a timeout shorter than the Lease could never get past it.
    let may_be_at_work =
        !wait.api_answers || (holder.was_seen_alive && holder.silent_for < MAX_SILENCE_AT_WORK);
    if may_be_at_work && wait.elapsed > wait.timeout {
        let message =
            format!("has had its turn to renew for over {}", duration::format(wait.timeout));
        let fix = format!("see what it is waiting for, and try again; {TAKE_LEASE}");
        return ManualDecision::GiveUp(Problem::new(
            Code::AlreadyRunning,
            holder.name,
            message,
            fix,
        ));
    }
    ManualDecision::WaitFor(holder)
}

pub(crate) fn describe_wait(holder: &Holder) -> String {
    let lapses_in = duration::format(Duration::from_secs(holder.lapses_in.as_secs()));
    format!(
        "waiting, because {} has its turn. If it stays silent, its Lease lapses in {lapses_in}; {TAKE_LEASE}",
        holder.name
    )
}

/// `unique` is the node's name, an underscore and a random suffix.
pub(crate) fn manual_identity(unique: &str) -> String {
    format!("{unique}{BY_HAND}")
}

/// An agent's identity is the name of its node.
fn node_of(identity: &str) -> &str {
    let manual = identity.strip_suffix(BY_HAND).and_then(|name| name.rsplit_once('_'));
    manual.map_or(identity, |(node, _)| node)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manual_run_gives_up_only_on_a_holder_that_may_be_at_work() {
        use Takeover::{AtOnce, WhenLapsed};
        let own_manual_run = manual_identity("one_1a2b");
        for (holder, renewed_ago, api_answers, takeover, elapsed, expected) in [
            (None, None, true, WhenLapsed, 0, "Proceed"),
            (None, None, false, WhenLapsed, 0, "Proceed"),
            (Some("one"), None, true, WhenLapsed, 0, "Proceed"),
            (Some(own_manual_run.as_str()), None, true, WhenLapsed, 0, "Proceed"),
            (Some("one-more"), None, true, WhenLapsed, 0, "WaitFor"),
            (Some("two"), Some(3), true, AtOnce, 0, "Proceed"),
            (Some("two"), Some(3), true, WhenLapsed, 300, "WaitFor"),
            (Some("two"), Some(3), true, WhenLapsed, 361, "GiveUp"),
            (Some("two"), Some(100), true, WhenLapsed, 361, "WaitFor"),
            (Some("two"), None, true, WhenLapsed, 800, "WaitFor"),
            (Some("two"), None, false, WhenLapsed, 300, "WaitFor"),
            (Some("two"), None, false, WhenLapsed, 361, "GiveUp"),
        ] {
            let decision = decide(LeaseWait {
                holder: holder.map(|name| Holder {
                    name: name.to_owned(),
                    lapses_in: Duration::from_secs(100),
                    silent_for: Duration::from_secs(renewed_ago.unwrap_or(elapsed)),
                    was_seen_alive: renewed_ago.is_some(),
                }),
                api_answers,
                node_name: Some("one"),
                takeover,
                elapsed: Duration::from_secs(elapsed),
                timeout: Duration::from_secs(360),
            });
            assert!(
                format!("{decision:?}").starts_with(expected),
                "{holder:?} {elapsed}: {decision:?}"
            );
        }
    }
}
