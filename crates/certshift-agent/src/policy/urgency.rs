//! How near a node's work is to being too late, and the times that follow from a lead time.

use std::time::Duration;

use certshift_core::duration;
use certshift_node::Deadline;
use jiff::Timestamp;

pub(crate) const MIN_LEASE_DURATION: Duration = Duration::from_secs(60);
/// Long enough for an agent's Pod to be replaced, even if an image has to be pulled.
pub(crate) const MAX_LEASE_DURATION: Duration = Duration::from_secs(15 * 60);
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(10 * 60);
/// An API server that restarts, or an address that moves to another node, is back within this time.
const MAX_BRIEF_OUTAGE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    Routine,
    /// Under a third of the lead time is left.
    Near,
    /// Under a tenth of the lead time is left.
    Imminent,
    /// Under a thirtieth of the lead time is left.
    Critical,
    Expired,
}

impl Urgency {
    /// Each certificate is judged by its own lead time, and the most urgent one counts.
    pub(crate) fn of(deadlines: &[Deadline], now: Timestamp) -> Self {
        let of_one = |deadline: &Deadline| match duration::between(now, deadline.expires) {
            Duration::ZERO => Self::Expired,
            left if left < deadline.lead_time / 30 => Self::Critical,
            left if left < deadline.lead_time / 10 => Self::Imminent,
            left if left < deadline.lead_time / 3 => Self::Near,
            _ => Self::Routine,
        };
        deadlines.iter().map(of_one).max().unwrap_or(Self::Routine)
    }
}

/// A holder that dies when the expiry is already near must leave time for the other nodes.
pub(crate) fn lease_duration(lead_time: Duration) -> Duration {
    (lead_time / 6).clamp(MIN_LEASE_DURATION, MAX_LEASE_DURATION)
}

pub(crate) fn check_interval(lead_time: Duration) -> Duration {
    (lead_time / 30).min(MAX_CHECK_INTERVAL)
}

/// Returns for how long the API must give no answer before it counts as gone.
pub(super) fn longest_brief_outage(deadlines: &[Deadline]) -> Duration {
    deadlines.iter().map(|deadline| deadline.lead_time / 30).fold(MAX_BRIEF_OUTAGE, Duration::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_certificate_is_judged_by_its_own_lead_time() {
        let now = Timestamp::UNIX_EPOCH;
        for (hours, expected) in [
            (&[][..], Urgency::Routine),
            (&[(30, 90)], Urgency::Routine),
            (&[(29, 90)], Urgency::Near),
            (&[(8, 90)], Urgency::Imminent),
            (&[(2, 90)], Urgency::Critical),
            (&[(0, 90)], Urgency::Expired),
            (&[(2, 3)], Urgency::Routine),
            (&[(2, 3), (500, 2160)], Urgency::Near),
        ] {
            let deadline = |&(left, lead_time): &(u64, u64)| Deadline {
                expires: duration::after(now, Duration::from_secs(left * 3600)),
                lead_time: Duration::from_secs(lead_time * 3600),
            };
            let deadlines: Vec<_> = hours.iter().map(deadline).collect();
            assert_eq!(Urgency::of(&deadlines, now), expected, "{hours:?}");
        }
    }
}
