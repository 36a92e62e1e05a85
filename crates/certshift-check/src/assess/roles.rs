//! What each certificate of a group is there for.

use std::collections::{HashMap, HashSet};

use certshift_core::path::IssuerIndex;
use certshift_core::{Certificate, Fingerprint, Name};
use jiff::Timestamp;

use super::paths::FoundPath;
use crate::inventory::{CertificateGroup, KeyStatus};

/// So many roots of different names make a group a bundle of public roots.
const ROOT_BUNDLE_SIZE: usize = 10;

pub(super) struct GroupRoles<'a> {
    group: &'a CertificateGroup,
    /// How many of the group's certificates, roots aside, name each issuer.
    issued_by: HashMap<&'a Name, usize>,
    has_one_subject: bool,
    pub(super) is_root_bundle: bool,
}

/// Why a certificate's faults harm nobody.
#[derive(Clone, Copy)]
pub(super) enum Exemption {
    /// Its subject has a good path without it, as with an old cross-signature.
    OtherPath,
    /// A bundle of public roots always has some that have expired. One that is in use is reported
    /// with the certificates that it issued.
    PublicRoot,
}

impl Exemption {
    pub(super) fn note(self) -> &'static str {
        match self {
            Self::OtherPath => "not needed",
            Self::PublicRoot => "in a root bundle",
        }
    }
}

impl<'a> GroupRoles<'a> {
    pub(super) fn of(group: &'a CertificateGroup) -> Self {
        let (mut issued_by, mut root_names) = (HashMap::new(), HashSet::new());
        for certificate in &group.certificates {
            if certificate.is_self_issued() && certificate.may_issue() {
                root_names.insert(certificate.subject());
            } else {
                *issued_by.entry(certificate.issuer()).or_default() += 1;
            }
        }
        let is_root_bundle = root_names.len() >= ROOT_BUNDLE_SIZE && group.key == KeyStatus::Absent;
        let roles = Self { group, issued_by, has_one_subject: false, is_root_bundle };
        let subjects = group.certificates.iter().filter(|each| roles.is_subject(each));
        let subjects: HashSet<_> = subjects.map(Certificate::fingerprint).collect();
        Self { has_one_subject: subjects.len() == 1, ..roles }
    }

    pub(super) fn is_subject(&self, certificate: &Certificate) -> bool {
        if self.group.is_from_endpoint() {
            return self.group.serves(certificate);
        }
        let by_itself =
            certificate.issuer() == certificate.subject() && !certificate.is_self_issued();
        let issued = self.issued_by.get(certificate.subject()).copied().unwrap_or_default();
        self.group.is_leaf(certificate) || issued <= usize::from(by_itself)
    }

    /// Whether the certificate must lead to one of the CAs that the user named. A leaf must, and so
    /// must a CA that is not just one of the CAs that someone trusts.
    pub(super) fn must_reach_anchor(&self, certificate: &Certificate) -> bool {
        let group = self.group;
        if group.is_from_endpoint() {
            return group.serves(certificate);
        }
        let stands_alone = self.has_one_subject && self.is_subject(certificate);
        if certificate.is_self_issued() && !self.group.is_leaf(certificate) {
            return stands_alone && (group.is_named || group.key != KeyStatus::Absent);
        }
        let is_named_first = group.is_named && group.certificates.first() == Some(certificate);
        self.group.is_leaf(certificate) || stands_alone || is_named_first
    }

    /// Finds the exempt certificates, given the path of each of the group's certificates.
    pub(super) fn exemptions(
        &self,
        own_index: &IssuerIndex,
        paths: &[FoundPath<'_>],
        now: Timestamp,
    ) -> HashMap<Fingerprint, Exemption> {
        let subjects = || paths.iter().filter(|found| self.is_subject(&found.path.subject));
        let mut exemptions = HashMap::new();
        let needed = subjects().flat_map(|found| found.path.certificates());
        let needed: HashSet<_> = needed.map(Certificate::fingerprint).collect();
        if paths.iter().any(|found| !needed.contains(&found.path.subject.fingerprint())) {
            for found in subjects().filter(|found| found.is_sound(now)) {
                let path = &found.path;
                // A client ignores whatever else a server sends.
                if self.group.is_from_endpoint() && path.is_complete() {
                    let unused = paths.iter().map(|other| other.path.subject.fingerprint());
                    exemptions.extend(
                        unused
                            .filter(|it| !needed.contains(it))
                            .map(|it| (it, Exemption::OtherPath)),
                    );
                }
                for ca in own_index.ancestors(&path.subject) {
                    let is_replaced =
                        path.is_complete() || path.issuers.iter().any(|used| used.is_same_ca(&ca));
                    // A root that is stored with no leaf is there to be trusted.
                    let is_trusted = ca.is_self_issued() && !self.group.is_leaf(&path.subject);
                    if is_replaced && !is_trusted && !needed.contains(&ca.fingerprint()) {
                        exemptions.insert(ca.fingerprint(), Exemption::OtherPath);
                    }
                }
            }
        }
        if self.is_root_bundle {
            let used = subjects().flat_map(|found| &found.path.issuers);
            let used: HashSet<_> = used.map(Certificate::fingerprint).collect();
            let roots = self.group.certificates.iter().filter(|each| each.is_self_issued());
            let unused = roots.map(Certificate::fingerprint).filter(|root| !used.contains(root));
            exemptions.extend(unused.map(|root| (root, Exemption::PublicRoot)));
        }
        exemptions
    }
}
