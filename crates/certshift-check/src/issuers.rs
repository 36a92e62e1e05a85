//! Finding who issued a certificate, among all that a scan knows.

use std::collections::{HashMap, HashSet};

use certshift_core::{Certificate, Defect, Name, Signature};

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

    /// The issuer to show in a report. Matching key identifiers spare the signature check, which
    /// keeps a scan of many files fast, so the result proves nothing.
    pub(super) fn likely_issuer(&self, child: &Certificate) -> Option<&'a Certificate> {
        let likely = self.candidates(child).filter(|issuer| is_likely_issuer(issuer, child));
        likely.max_by_key(|issuer| issuer.validity().not_after)
    }

    /// The issuer whose signature is valid or, failing that, cannot be checked. Of several, it is
    /// the one that lasts longest.
    pub(super) fn checked_issuer(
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

pub(super) fn is_likely_issuer(issuer: &Certificate, child: &Certificate) -> bool {
    match child.issuer_key_id().zip(issuer.key_id()) {
        Some((wanted, id)) => wanted == id && child.issuer() == issuer.subject(),
        None => child.signature_from(issuer) != Signature::Invalid,
    }
}
