//! Looking up the possible issuers of a certificate among many.

use std::collections::{HashMap, HashSet};

use crate::{Certificate, Fingerprint, Name, Signature};

/// The most candidates that one search tries, not counting anchors.
pub const MAX_CANDIDATES: usize = 1000;
/// The most certificates that [`IssuerIndex::ancestors`] returns.
const MAX_ANCESTORS: usize = 15;

/// Certificates by their subject and key identifier, in the order in which they were given.
#[derive(Debug, Default)]
pub struct IssuerIndex {
    by_subject: HashMap<String, Namesakes>,
    fingerprints: HashSet<Fingerprint>,
}

/// The certificates that share a subject.
#[derive(Debug, Default)]
struct Namesakes {
    all: Vec<Certificate>,
    by_key_id: HashMap<Option<Vec<u8>>, Vec<Certificate>>,
}

impl IssuerIndex {
    pub fn new<'a>(certificates: impl IntoIterator<Item = &'a Certificate>) -> Self {
        let mut index = Self::default();
        certificates.into_iter().for_each(|certificate| index.insert(certificate));
        index
    }

    pub fn insert(&mut self, certificate: &Certificate) {
        if self.fingerprints.insert(certificate.fingerprint()) {
            let namesakes = self.by_subject.entry(certificate.subject().folded()).or_default();
            let key_id = certificate.key_id().map(<[u8]>::to_vec);
            namesakes.by_key_id.entry(key_id).or_default().push(certificate.clone());
            namesakes.all.push(certificate.clone());
        }
    }

    pub fn contains(&self, certificate: &Certificate) -> bool {
        self.fingerprints.contains(&certificate.fingerprint())
    }

    /// The certificates that have this subject, whatever their keys.
    pub fn named(&self, subject: &Name) -> &[Certificate] {
        self.namesakes(subject).map_or(&[], |namesakes| &namesakes.all)
    }

    /// The issuers of `certificate` on all of its paths, nearest first. A link whose signature
    /// cannot be checked is included, so the result must never lead to trust.
    pub fn ancestors(&self, certificate: &Certificate) -> Vec<Certificate> {
        let mut found = vec![certificate.clone()];
        let mut next = 0;
        while let Some(child) = found.get(next).cloned() {
            next += 1;
            if child.is_root() {
                continue;
            }
            for issuer in self.candidates(&child).take(MAX_CANDIDATES) {
                if found.len() <= MAX_ANCESTORS
                    && !found.contains(issuer)
                    && child.signature_from(issuer) != Signature::Invalid
                {
                    found.push(issuer.clone());
                }
            }
        }
        found.split_off(1)
    }

    /// The ancestors of `leaf` that a TLS peer sends with it, which are all but the roots.
    pub fn intermediates_of(&self, leaf: &Certificate) -> Vec<Certificate> {
        self.ancestors(leaf).into_iter().filter(|issuer| !issuer.is_root()).collect()
    }

    /// The certificates that fit both the name and the key identifier of the issuer of `child`.
    pub(super) fn candidates<'a>(
        &'a self,
        child: &Certificate,
    ) -> impl Iterator<Item = &'a Certificate> + use<'a> {
        let lists = match (self.namesakes(child.issuer()), child.issuer_key_id()) {
            (None, _) => [None, None],
            (Some(namesakes), None) => [Some(&namesakes.all), None],
            (Some(namesakes), Some(id)) => {
                [Some(id.to_vec()), None].map(|id| namesakes.by_key_id.get(&id))
            }
        };
        lists.into_iter().flatten().flatten()
    }

    fn namesakes(&self, subject: &Name) -> Option<&Namesakes> {
        if self.by_subject.is_empty() {
            return None;
        }
        self.by_subject.get(&subject.folded())
    }
}
