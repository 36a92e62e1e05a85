//! The certificates that a scan has found, before they are assessed.

use std::sync::Arc;

use certshift_core::path::IssuerIndex;
use certshift_core::read::Contents;
use certshift_core::{Certificate, Code, Crl, Problem, Usage, mismatch};
use certshift_runtime::Endpoint;
use certshift_runtime::listing::{EntryKind, Origin};

#[derive(Debug, Default)]
pub struct Inventory {
    pub(crate) groups: Vec<CertificateGroup>,
    pub(crate) crls: Vec<StoredCrls>,
    /// The problems that were met while reading, such as an unreadable file or a wrong key.
    pub(crate) problems: Vec<Problem>,
    /// What was passed over without being a fault, each as a noun phrase.
    pub(crate) not_checked: Vec<String>,
}

impl Inventory {
    /// Checks the candidate `keys` against the certificates of `contents`. One match is enough.
    /// If there is none, the problem of the last candidate is recorded.
    pub(crate) fn check_keys(
        &mut self,
        contents: &Contents,
        keys: Vec<Result<Contents, Problem>>,
    ) -> KeyStatus {
        let results = keys.into_iter().map(|keys| require_matching_key(contents, &keys?));
        match results.reduce(Result::or) {
            None => KeyStatus::Absent,
            Some(Ok(())) => KeyStatus::Matches,
            Some(Err(problem)) => {
                let code = problem.code;
                self.problems.push(problem);
                KeyStatus::Faulty(code)
            }
        }
    }

    pub(crate) fn append(&mut self, mut other: Self) {
        self.groups.append(&mut other.groups);
        self.crls.append(&mut other.crls);
        self.problems.append(&mut other.problems);
        self.not_checked.append(&mut other.not_checked);
    }
}

/// The certificates of one file, kubeconfig entry, Secret key, caBundle or TLS handshake.
#[derive(Clone, Debug)]
pub(crate) struct CertificateGroup {
    pub(crate) origin: Arc<Origin>,
    pub(crate) certificates: Vec<Certificate>,
    pub(crate) key: KeyStatus,
    /// CAs that come with the group, and that its origin does not show: those that a kubeconfig
    /// has for this user or server, or those of the CA file beside a named file.
    pub(crate) beside: Option<Arc<IssuerIndex>>,
    /// The server that a kubeconfig trusts these CAs for.
    pub(crate) trusted_for: Option<Endpoint>,
    /// Whether the user named this very file.
    pub(crate) is_named: bool,
    /// Whether an endpoint serves this in place of what is stored.
    pub(crate) is_stale: bool,
    /// Whether it is listed whole even if it is a bundle of public roots. A cluster may have a copy
    /// of one in every namespace.
    pub(crate) lists_public_roots: bool,
}

impl CertificateGroup {
    pub(crate) fn new(origin: Arc<Origin>, certificates: Vec<Certificate>, key: KeyStatus) -> Self {
        let (is_named, is_stale) = (false, false);
        Self {
            origin,
            certificates,
            key,
            beside: None,
            trusted_for: None,
            is_named,
            is_stale,
            lists_public_roots: true,
        }
    }

    /// Whether `certificate` is the leaf of a TLS handshake.
    pub(crate) fn serves(&self, certificate: &Certificate) -> bool {
        self.is_from_endpoint() && self.certificates.first() == Some(certificate)
    }

    /// An endpoint's first certificate is a leaf even if it is marked as a CA, which
    /// `openssl req -x509` does by default.
    pub(crate) fn is_leaf(&self, certificate: &Certificate) -> bool {
        self.serves(certificate) || !certificate.may_issue()
    }

    pub(crate) fn is_from_endpoint(&self) -> bool {
        matches!(*self.origin, Origin::Endpoint(_))
    }

    /// What `certificate` is used for, if its origin shows that.
    pub(crate) fn usage_of(&self, certificate: &Certificate) -> Option<Usage> {
        let usage = match *self.origin {
            Origin::Endpoint(_) => Usage::Server,
            Origin::Embedded { kind: EntryKind::User, .. } => Usage::Client,
            _ => return None,
        };
        (self.certificates.first() == Some(certificate)).then_some(usage)
    }
}

/// The revocation lists of one file or key.
#[derive(Debug)]
pub(crate) struct StoredCrls {
    pub(crate) origin: Arc<Origin>,
    pub(crate) crls: Vec<Crl>,
    /// The CAs beside a named file.
    pub(crate) beside: Option<Arc<IssuerIndex>>,
}

/// What is known of the private key of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyStatus {
    /// No key was found, so the certificates may be a trust bundle and not an identity.
    Absent,
    /// A key file or a TLS handshake has shown that the key belongs to a certificate.
    Matches,
    /// The key is unusable or belongs to none of the certificates, for the reason in the code.
    Faulty(Code),
}

fn require_matching_key(contents: &Contents, keys: &Contents) -> Result<(), Problem> {
    let candidates = match keys.require_keys() {
        Ok(candidates) => candidates,
        // A key that could not be decrypted may still be the right one.
        Err(problem) if keys.locked.is_some() => return Err(problem.warning()),
        Err(problem) => return Err(problem),
    };
    let mut matchers = candidates.iter().filter_map(|key| key.matcher());
    if matchers.any(|matches| contents.certificates.iter().any(&matches)) {
        Ok(())
    } else {
        Err(mismatch(contents, keys))
    }
}
