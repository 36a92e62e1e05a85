//! Finding who issued a certificate, among all that a scan knows.

use std::collections::{HashMap, HashSet};

use certshift_core::{Certificate, Defect, Name};

/// Bounds the work where very many CAs share a name.
const MAX_CANDIDATES: usize = 16;

#[derive(Default)]
pub(super) struct Issuers<'a> {
    by_key_id: HashMap<&'a [u8], Vec<&'a Certificate>>,
    by_name: HashMap<&'a Name, Vec<&'a Certificate>>,
}

impl<'a> Issuers<'a> {
    pub(super) fn new(certificates: impl IntoIterator<Item = &'a Certificate>) -> Self {
        let (mut issuers, mut seen) = (Self::default(), HashSet::new());
        let may_issue =
            |certificate: &&Certificate| certificate.is_ca() || certificate.has(Defect::Version1);
        for certificate in certificates
            .into_iter()
            .filter(may_issue)
            .filter(|certificate| seen.insert(certificate.fingerprint()))
        {
            issuers.by_name.entry(certificate.subject()).or_default().push(certificate);
            if let Some(id) = certificate.key_id() {
                issuers.by_key_id.entry(id).or_default().push(certificate);
            }
        }
        issuers
    }

    /// Of several that fit, the one that lasts longest. `strict` checks the signature even where
    /// the key identifiers match.
    pub(super) fn of(&self, child: &Certificate, strict: bool) -> Option<&'a Certificate> {
        let by_id = child.issuer_key_id().and_then(|id| self.by_key_id.get(id));
        let candidates = by_id
            .or_else(|| self.by_name.get(child.issuer()))?
            .iter()
            .copied()
            .take(MAX_CANDIDATES);
        candidates
            .filter(|issuer| {
                *issuer != child
                    && if strict {
                        child.is_issued_by(issuer)
                    } else {
                        child.appears_issued_by(issuer)
                    }
            })
            .max_by_key(|issuer| issuer.validity().not_after)
    }
}
