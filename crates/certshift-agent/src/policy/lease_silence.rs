//! Tells when the holder of the renewal lock is gone, without trusting its clock.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::urgency::MAX_LEASE_DURATION;

/// Of a longer time between two reads, only this much counts: the API may have been down for the rest.
const MAX_TIME_BETWEEN_READS: Duration = Duration::from_secs(30);

/// What the Lease says while a process holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HeldLease {
    pub(crate) holder: String,
    pub(crate) renew_time: Option<Timestamp>,
    pub(crate) duration: Duration,
}

/// Counts for how long the Lease has stayed the same while the API answered. During an outage its
/// holder could not have renewed it.
#[derive(Default)]
pub(crate) struct LeaseSilence {
    last_seen: Option<HeldLease>,
    last_read: Option<Instant>,
    silent_for: Duration,
    has_changed: bool,
}

/// A holder whose Lease has not lapsed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Holder {
    pub(crate) name: String,
    pub(crate) lapses_in: Duration,
    pub(crate) silent_for: Duration,
    /// Whether it was ever seen to write the Lease.
    pub(crate) was_seen_alive: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LeaseState {
    /// Nobody holds the Lease, or its holder has let it lapse.
    Free,
    /// An agent on this node took it, and was stopped or could not release it.
    Ours,
    HeldBy(Holder),
}

impl LeaseSilence {
    pub(crate) fn record_read(&mut self, lease: Option<HeldLease>, now: Instant) {
        if lease != self.last_seen {
            self.has_changed = self.last_read.is_some() || self.last_seen.is_some();
            (self.last_seen, self.silent_for) = (lease, Duration::ZERO);
        } else if let Some(last_read) = self.last_read {
            self.silent_for += now.duration_since(last_read).min(MAX_TIME_BETWEEN_READS);
        }
        self.last_read = Some(now);
    }

    pub(crate) fn record_failed_read(&mut self) {
        self.last_read = None;
    }

    pub(crate) fn state_for(&self, identity: &str) -> LeaseState {
        match self.holder() {
            _ if self.last_seen.as_ref().is_some_and(|it| it.holder == identity) => {
                LeaseState::Ours
            }
            Some(holder) => LeaseState::HeldBy(holder),
            None => LeaseState::Free,
        }
    }

    pub(crate) fn holder(&self) -> Option<Holder> {
        let lease = self.last_seen.as_ref()?;
        let lapses_in = lease.duration.min(MAX_LEASE_DURATION).saturating_sub(self.silent_for);
        (!lapses_in.is_zero()).then(|| Holder {
            name: lease.holder.clone(),
            lapses_in,
            silent_for: self.silent_for,
            was_seen_alive: self.has_changed,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_silence_while_the_api_answers_counts() {
        // Each read is its second and the Lease's renew time. A read with no renew time failed.
        for (duration, reads, lapses_in) in [
            (60, &[(0, Some(1)), (20, Some(1))][..], Some(40)),
            (60, &[(0, Some(1)), (30, Some(1)), (60, Some(1))], None),
            (60, &[(0, Some(1)), (30, Some(1)), (60, Some(2))], Some(60)),
            (60, &[(0, Some(1)), (20, Some(1)), (30, None), (900, Some(1))], Some(40)),
            (60, &[(0, Some(1)), (900, Some(1))], Some(30)),
            (86_400, &[(0, Some(1))], Some(900)),
        ] {
            let (start, mut silence) = (Instant::now(), LeaseSilence::default());
            for (second, renew_time) in reads {
                let lease = renew_time.map(|time| HeldLease {
                    holder: "one".to_owned(),
                    renew_time: Timestamp::from_second(time).ok(),
                    duration: Duration::from_secs(duration),
                });
                match lease {
                    Some(_) => silence.record_read(lease, start + Duration::from_secs(*second)),
                    None => silence.record_failed_read(),
                }
            }
            assert_eq!(silence.holder().map(|it| it.lapses_in.as_secs()), lapses_in, "{reads:?}");
        }
    }
}
