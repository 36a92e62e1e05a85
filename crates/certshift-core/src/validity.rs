//! When a certificate is valid, and when it is due for renewal.

use std::time::Duration;

use jiff::Timestamp;

use crate::duration::{after, before, between, days, relative, whole_second};
use crate::{Code, Problem};

/// How far a new certificate is backdated, for peers whose clocks run behind.
const BACKDATE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Validity {
    /// The dates of a certificate issued now, in the whole seconds that X.509 can hold.
    pub fn starting(now: Timestamp, lifetime: Duration) -> Self {
        Self {
            not_before: before(whole_second(now), BACKDATE),
            not_after: whole_second(after(whole_second(now), lifetime)),
        }
    }

    /// Caps the expiry at that of `issuer`.
    #[must_use]
    pub fn within(self, issuer: Self) -> Self {
        Self { not_after: self.not_after.min(issuer.not_after), ..self }
    }

    /// The time of issuance. It is exact for certificates of certshift and kubeadm, which backdate
    /// by the same amount, and at most five minutes late for others.
    pub fn issued(self) -> Timestamp {
        Some(after(self.not_before, BACKDATE))
            .filter(|issued| *issued < self.not_after)
            .unwrap_or(self.not_before)
    }

    /// The time from issuance to expiry.
    pub fn lifetime(self) -> Duration {
        between(self.issued(), self.not_after)
    }

    /// When renewal is due: after two thirds of the lifetime, or of `wanted` if that is shorter.
    pub fn due(self, wanted: Duration) -> Timestamp {
        after(self.issued(), self.lifetime().min(wanted) * 2 / 3)
    }

    /// How long before expiry a renewal counts as late: 28 days, or 30% of a short lifetime, since
    /// renewal usually happens when a third is left.
    pub fn overdue_window(self) -> Duration {
        days(28).min(self.lifetime() * 3 / 10)
    }

    /// The last second counts as expired, as it does for OpenSSL.
    pub fn is_expired(self, now: Timestamp) -> bool {
        now >= self.not_after
    }

    pub fn contains(self, now: Timestamp) -> bool {
        self.not_before <= now && !self.is_expired(now)
    }

    /// What is wrong with these dates at `now`. An expiry within `window` counts too.
    pub fn fault(self, window: Duration, now: Timestamp) -> Option<DateFault> {
        if self.is_expired(now) {
            Some(DateFault::Expired(self.not_after))
        } else if now < self.not_before {
            Some(DateFault::NotYetValid(self.not_before))
        } else {
            (between(now, self.not_after) < window).then_some(DateFault::Expiring(self.not_after))
        }
    }
}

/// Why a certificate's dates need attention, with the date concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateFault {
    Expired(Timestamp),
    NotYetValid(Timestamp),
    Expiring(Timestamp),
}

impl DateFault {
    /// `subject` begins the message and names the certificate, as in "has a CA that".
    pub fn problem(self, source: &str, subject: &str, now: Timestamp) -> Problem {
        match self {
            Self::Expired(end) => {
                let message = format!("{subject} expired {} at {end}", relative(end, now));
                Problem::new(
                    Code::Expired,
                    source,
                    message,
                    "replace it with a renewed certificate",
                )
            }
            Self::NotYetValid(start) => {
                let fix = "check the clocks of this machine and of the issuer, or wait until then";
                Problem::new(
                    Code::NotYetValid,
                    source,
                    format!("{subject} is not valid until {start}"),
                    fix,
                )
            }
            Self::Expiring(end) => {
                let message = format!("{subject} expires {} at {end}", relative(end, now));
                Problem::new(
                    Code::Expiring,
                    source,
                    message,
                    "renew it, and have what uses it reload",
                )
                .warning()
            }
        }
    }
}
