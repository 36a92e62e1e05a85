//! The input of the checks of one certificate.

use certshift_core::{Certificate, Code};
use certshift_runtime::listing::ListedCertificate;

use super::paths::{FoundPath, ScanIndex};
use super::roles::{Exemption, GroupRoles};
use crate::inventory::{CertificateGroup, KeyStatus};

/// One certificate of a group, with all that its checks need.
pub(super) struct Entry<'a> {
    pub(super) group: &'a CertificateGroup,
    pub(super) roles: &'a GroupRoles<'a>,
    pub(super) source: &'a str,
    pub(super) found: &'a FoundPath<'a>,
    pub(super) scan: &'a ScanIndex<'a>,
}

impl Entry<'_> {
    pub(super) fn certificate(&self) -> &Certificate {
        &self.found.path.subject
    }

    /// The fault of the group's key or server, unless this is only one of the CAs in its chain.
    pub(super) fn group_fault(&self) -> Option<Code> {
        let is_owner = self.group.is_leaf(self.certificate()) || self.group.certificates.len() == 1;
        match self.group.key {
            _ if !is_owner => None,
            KeyStatus::Faulty(code) => Some(code),
            KeyStatus::Absent | KeyStatus::Matches => self.group.is_stale.then_some(Code::Stale),
        }
    }

    /// An exempt certificate has no problems, but its row never calls an expired one ok.
    pub(super) fn exempt_row(&self, exemption: Exemption) -> ListedCertificate {
        let certificate = self.certificate();
        let problem = certificate.date_problem(self.source, self.scan.criteria.now);
        ListedCertificate {
            origin: self.group.origin.clone(),
            certificate: certificate.clone(),
            expires: certificate.validity().not_after,
            status: problem.map(|problem| problem.code),
            note: Some(exemption.note()),
        }
    }
}
