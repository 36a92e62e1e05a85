//! The result of a change to the node.

use std::path::PathBuf;

use certshift_core::{CertificateSummary, Code, Problem, Severity};
use serde::Serialize;

use crate::names::{CertificateName, Component};

/// What a run changed or, for a dry run, would change.
#[derive(Debug, Default, Serialize)]
pub struct ChangeReport {
    pub dry_run: bool,
    pub backup: Option<PathBuf>,
    pub changed: Vec<ChangedCertificate>,
    /// The files without a leaf that were changed, such as CA files.
    pub edited: Vec<String>,
    pub restarted: Vec<Component>,
    /// What was seen to work afterwards, as sentences.
    pub verified: Vec<String>,
    pub problems: Vec<Problem>,
    /// The problem of the first step that failed. It is among `problems` too.
    #[serde(skip)]
    pub failure: Option<Problem>,
}

impl ChangeReport {
    pub(super) fn record_failure(&mut self, problem: Problem) {
        self.failure.get_or_insert_with(|| problem.clone());
        self.problems.push(problem);
    }

    pub fn has_lost_permit(&self) -> bool {
        self.problems.iter().any(|problem| problem.code == Code::LeaseLost)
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
    pub key_changed: bool,
    #[serde(flatten)]
    pub certificate: CertificateSummary,
}
