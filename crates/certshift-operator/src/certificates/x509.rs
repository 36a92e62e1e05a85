//! Helpers for lists of certificates.

use std::collections::BTreeSet;

use certshift_core::{Certificate, Fingerprint};

/// Each link of a chain costs a signature check against every other, so only so many are followed.
const MAX_CHAIN_LENGTH: usize = 8;

/// The one of `authorities` that `chain`, leaf first, leads up to by valid signatures.
pub(super) fn root_of<'a>(
    chain: &[Certificate],
    authorities: impl IntoIterator<Item = &'a Certificate>,
) -> Option<Fingerprint> {
    let chain = chain.get(..MAX_CHAIN_LENGTH).unwrap_or(chain);
    let mut path = vec![chain.first()?];
    while let Some(last) = path.last()
        && let Some(next) =
            chain.iter().find(|each| !path.contains(each) && last.is_issued_by(each))
    {
        path.push(next);
    }
    let is_reached =
        |ca: &&Certificate| path.iter().any(|link| link == ca || link.is_issued_by(ca));
    authorities.into_iter().find(is_reached).map(Certificate::fingerprint)
}

pub(super) fn fingerprints(certificates: &[Certificate]) -> BTreeSet<Fingerprint> {
    certificates.iter().map(Certificate::fingerprint).collect()
}

/// Whether the two lists hold the same certificates, in any order.
pub(super) fn are_same(left: &[Certificate], right: &[Certificate]) -> bool {
    fingerprints(left) == fingerprints(right)
}

/// Keeps the first of each certificate that occurs twice.
pub(super) fn distinct(certificates: impl IntoIterator<Item = Certificate>) -> Vec<Certificate> {
    let mut seen = BTreeSet::new();
    certificates.into_iter().filter(|certificate| seen.insert(certificate.fingerprint())).collect()
}

/// Bundles are always encoded afresh, so that nothing but certificates can reach one.
pub(super) fn to_pem(certificates: &[Certificate]) -> String {
    certificates.iter().map(Certificate::to_pem).collect()
}
