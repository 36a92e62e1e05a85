//! What a renewal would do on this node now, and how urgent it is.

use std::time::Duration;

use certshift_core::{Problem, duration};
use certshift_node::{CertificateRow, ChangeReport, CheckReport, Component, RenewedBy};
use jiff::Timestamp;

use crate::local_node::renewable;

/// A dry run's result. The real renewal does not follow it, but decides again for itself.
pub(crate) struct RenewalPreview {
    dry_run: ChangeReport,
    /// The time until the first expiry that the renewal would avert.
    time_left: Duration,
    lead_time: Duration,
}

impl RenewalPreview {
    pub(crate) fn new(
        dry_run: ChangeReport,
        check: &CheckReport,
        lead_time: Duration,
        now: Timestamp,
    ) -> Self {
        let is_due = |row: &&CertificateRow| match row.renewed_by {
            RenewedBy::Restart => dry_run.restarted.contains(&Component::ApiServer),
            _ => dry_run.changed.iter().any(|changed| changed.name == row.name),
        };
        let first_expiry =
            check.certificates.iter().filter(is_due).map(|row| row.listing.expires).min();
        // We cannot read the certificate in a process's memory. Assume that it expires one lead
        // time after the newest one on disk was issued.
        let last_issued =
            renewable(check).map(|row| row.listing.certificate.validity().not_before).max();
        let assumed_expiry = last_issued.map(|issued| duration::after(issued, lead_time));
        let deadline = first_expiry.or(assumed_expiry).unwrap_or(now);
        Self { dry_run, time_left: duration::between(now, deadline), lead_time }
    }

    /// The problems that the dry run found.
    pub(crate) fn problems(&self) -> &[Problem] {
        &self.dry_run.problems
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.changes_files() && self.dry_run.restarted.is_empty()
    }

    pub(crate) fn changes_files(&self) -> bool {
        !self.dry_run.changed.is_empty()
    }

    /// Whether the files are current, but a process other than the API server still holds older
    /// ones. That is what an interrupted renewal leaves behind, or one made by another tool.
    pub(crate) fn only_restarts_pending(&self) -> bool {
        let mut restarts = self.dry_run.restarted.iter();
        !self.changes_files() && restarts.any(|component| *component != Component::ApiServer)
    }

    pub(crate) fn only_api_restart_pending(&self) -> bool {
        !self.changes_files() && self.dry_run.restarted == [Component::ApiServer]
    }

    /// Whether an expiry is so near that the renewal waits only for the lock.
    pub(crate) fn is_urgent(&self) -> bool {
        !self.is_empty() && self.time_left < self.lead_time / 3
    }

    /// Whether an expiry is so near that the renewal does not even wait for the API to answer.
    pub(crate) fn expires_imminently(&self) -> bool {
        !self.is_empty() && self.time_left < self.lead_time / 10
    }
}
