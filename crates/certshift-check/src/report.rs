//! The result of a check.

use std::collections::HashSet;

use certshift_core::{Code, Problem, rfc3339};
use certshift_runtime::listing::ListedCertificate;
use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct CheckReport {
    /// The certificates, with the soonest to expire first.
    pub certificates: Vec<ListedCertificate>,
    /// The problems, with errors before warnings.
    pub problems: Vec<Problem>,
    #[serde(serialize_with = "rfc3339")]
    pub checked_at: Timestamp,
}

impl CheckReport {
    /// Sorts both lists, removes repeated problems, and marks the leaves of stale endpoints.
    pub(crate) fn finish(&mut self) {
        self.certificates.sort_by_cached_key(|listed| {
            (listed.expires, listed.origin.to_string(), listed.certificate.is_ca())
        });
        self.problems.sort_by(|a, b| {
            (a.severity, a.code, &a.source, &a.message)
                .cmp(&(b.severity, b.code, &b.source, &b.message))
        });
        self.problems.dedup();
        self.mark_stale_leaves();
    }

    /// A stale endpoint is found while probing, before its leaf has a row whose status could be set.
    fn mark_stale_leaves(&mut self) {
        let stale_problems = self.problems.iter().filter(|problem| problem.code == Code::Stale);
        let stale_sources: HashSet<_> = stale_problems.map(|problem| &problem.source).collect();
        if stale_sources.is_empty() {
            return;
        }
        for listed in &mut self.certificates {
            if !listed.certificate.is_ca() && stale_sources.contains(&listed.origin.to_string()) {
                listed.status.get_or_insert(Code::Stale);
            }
        }
    }
}
