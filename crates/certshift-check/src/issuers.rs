//! Finding the issuer of a certificate among many candidates.

use std::collections::{HashMap, HashSet};

use certshift_core::{Certificate, Defect, Name, Signature};

/// This limit bounds the work when very many CAs share a name.
const MAX_CANDIDATES: usize = 16;

/// The certificates that may issue others, by key identifier and by subject.
#[derive(Default)]
pub(crate) struct IssuerIndex<'a> {
    by_key_id: HashMap<&'a [u8], Vec<&'a Certificate>>,
    by_name: HashMap<&'a Name, Vec<&'a Certificate>>,
}

impl<'a> IssuerIndex<'a> {
    pub(crate) fn new(certificates: impl IntoIterator<Item = &'a Certificate>) -> Self {
        let mut index = Self::default();
        let mut seen = HashSet::new();
        for certificate in certificates {
            let may_issue = certificate.is_ca() || certificate.has(Defect::Version1);
            if !may_issue || !seen.insert(certificate.fingerprint()) {
                continue;
            }
            index.by_name.entry(certificate.subject()).or_default().push(certificate);
            if let Some(id) = certificate.key_id() {
                index.by_key_id.entry(id).or_default().push(certificate);
            }
        }
        index
    }

    /// Returns the issuer to show in a report. The signature is not checked if the key identifiers
    /// match, which keeps a scan of many files fast, so the result proves nothing.
    pub(crate) fn likely_issuer(&self, child: &Certificate) -> Option<&'a Certificate> {
        let likely = self.candidates(child).filter(|issuer| is_likely_issuer(issuer, child));
        likely.max_by_key(|issuer| issuer.validity().not_after)
    }

    /// Returns an issuer whose signature is valid or, failing that, cannot be checked. Of several,
    /// it returns the one that expires last.
    pub(crate) fn checked_issuer(
        &self,
        child: &Certificate,
    ) -> Option<(&'a Certificate, Signature)> {
        self.candidates(child)
            .map(|issuer| (issuer, child.signature_from(issuer)))
            .filter(|(_, signature)| *signature != Signature::Invalid)
            .max_by_key(|(issuer, signature)| {
                (*signature == Signature::Valid, issuer.validity().not_after)
            })
    }

    fn candidates(&self, child: &Certificate) -> impl Iterator<Item = &'a Certificate> {
        let by_id = child.issuer_key_id().and_then(|id| self.by_key_id.get(id));
        let found = by_id.or_else(|| self.by_name.get(child.issuer()));
        found
            .into_iter()
            .flatten()
            .copied()
            .take(MAX_CANDIDATES)
            .filter(move |issuer| *issuer != child)
    }
}

pub(crate) fn is_likely_issuer(issuer: &Certificate, child: &Certificate) -> bool {
    match child.issuer_key_id().zip(issuer.key_id()) {
        Some((wanted, id)) => wanted == id && child.issuer() == issuer.subject(),
        None => child.signature_from(issuer) != Signature::Invalid,
    }
}
