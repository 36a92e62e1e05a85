//! The result of `renew` and `rollback`.

use std::path::PathBuf;

use certshift_core::{CertificateSummary, Problem, Severity};
use serde::Serialize;

use super::options::ApplyOptions;
use crate::names::{CertificateName, Component};

/// What a run changed or, for a dry run, would change.
#[derive(Debug, Default, Serialize)]
pub struct ChangeReport {
    pub dry_run: bool,
    pub backup: Option<PathBuf>,
    pub changed: Vec<ChangedCertificate>,
    pub restarted: Vec<Component>,
    /// What was seen to work afterwards, as sentences.
    pub verified: Vec<String>,
    pub problems: Vec<Problem>,
}

impl ChangeReport {
    pub(crate) fn new(options: ApplyOptions<'_>, problems: Vec<Problem>) -> Self {
        Self { dry_run: options.dry_run, problems, ..Self::default() }
    }

    /// Warnings do not count, because they are about other things, such as a copy of admin.conf.
    pub fn has_failed(&self) -> bool {
        self.problems.iter().any(|problem| problem.severity == Severity::Error)
    }
}

/// The certificate that a file holds after the change.
#[derive(Debug, Serialize)]
pub struct ChangedCertificate {
    pub name: CertificateName,
    #[serde(flatten)]
    pub certificate: CertificateSummary,
}
