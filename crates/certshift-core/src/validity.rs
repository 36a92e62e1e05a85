//! When a certificate may be used, and when it is due.

use std::time::Duration;

use jiff::Timestamp;

use crate::duration::{after, before, between};

/// How far a new certificate's start is put back, for peers whose clocks run behind.
const BACKDATE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Validity {
    /// The dates of a certificate issued now, in the whole seconds that X.509 can hold.
    pub fn starting(now: Timestamp, lifetime: Duration) -> Self {
        let whole = |time: Timestamp| Timestamp::from_second(time.as_second()).unwrap_or(time);
        Self {
            not_before: before(whole(now), BACKDATE),
            not_after: whole(after(whole(now), lifetime)),
        }
    }

    /// The same, but ending no later than `issuer`.
    #[must_use]
    pub fn within(self, issuer: Self) -> Self {
        Self { not_after: self.not_after.min(issuer.not_after), ..self }
    }

    /// The moment of issuance. It is exact for certificates of certshift and kubeadm, which
    /// back-date alike, and at most five minutes late for others.
    pub fn issued(self) -> Timestamp {
        Some(after(self.not_before, BACKDATE))
            .filter(|issued| *issued < self.not_after)
            .unwrap_or(self.not_before)
    }

    /// From issuance to the end.
    pub fn lifetime(self) -> Duration {
        between(self.issued(), self.not_after)
    }

    /// Two thirds through its life, or through `wanted` where that is shorter.
    pub fn due(self, wanted: Duration) -> Timestamp {
        after(self.issued(), self.lifetime().min(wanted) * 2 / 3)
    }

    /// The last second counts as expired, as it does for OpenSSL.
    pub fn is_expired(self, now: Timestamp) -> bool {
        now >= self.not_after
    }

    pub fn contains(self, now: Timestamp) -> bool {
        self.not_before <= now && !self.is_expired(now)
    }
}
