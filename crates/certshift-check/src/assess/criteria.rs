//! What the user and the clock decide about an assessment.

use std::time::Duration;

use certshift_core::Validity;
use certshift_core::path::IssuerIndex;
use jiff::Timestamp;

/// What the certificates are assessed against.
pub(crate) struct Criteria {
    /// The CAs that every chain must reach, if the user named some.
    pub(crate) anchors: Option<IssuerIndex>,
    /// Reads the system's CAs. Most scans never need them.
    pub(crate) system_roots: fn() -> IssuerIndex,
    /// How long before an expiry to warn, if the user chose a time.
    pub(crate) warn: Option<Duration>,
    pub(crate) now: Timestamp,
}

impl Criteria {
    pub(super) fn warning_window(&self, validity: Validity) -> Duration {
        self.warn.unwrap_or_else(|| validity.overdue_window())
    }
}
