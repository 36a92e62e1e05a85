//! How long the outcome of a full handshake may be relied on.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use certshift_core::{Trust, duration};
use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, UnixTime};

/// A peer makes a full handshake at least this often, as with nginx and HAProxy. That is shorter
/// than the default soak, so a peer has shown its new certificate before the old CA is retired.
const MAX_SESSION_LIFETIME: Duration = Duration::from_secs(300);

/// The time from which peers must be verified again, in Unix seconds. It only ever moves earlier.
#[derive(Debug)]
pub(crate) struct RecheckTime(AtomicI64);

#[allow(dead_code, reason = "sessions and pools, behind their features, each use a part")]
impl RecheckTime {
    pub(crate) fn never() -> Self {
        Self(i64::MAX.into())
    }

    pub(crate) fn for_session(now: Timestamp) -> Self {
        Self(duration::after(now, MAX_SESSION_LIFETIME).as_second().into())
    }

    /// Moves it to when `trust` may first refuse `chain`, which it has just accepted.
    pub(crate) fn cover<'a>(
        &self,
        trust: &Trust,
        chain: impl IntoIterator<Item = &'a CertificateDer<'a>>,
        verified_at: UnixTime,
    ) {
        let verified_at = Trust::timestamp(verified_at);
        self.lower_to(
            trust.verdict_holds_until(chain, verified_at).unwrap_or(verified_at).as_second(),
        );
    }

    pub(crate) fn lower_to(&self, second: i64) {
        self.0.fetch_min(second, SeqCst);
    }

    pub(crate) fn second(&self) -> i64 {
        self.0.load(SeqCst)
    }

    pub(crate) fn has_come(&self, now: Timestamp) -> bool {
        now.as_second() >= self.second()
    }
}
