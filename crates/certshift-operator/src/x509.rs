//! Helpers for lists of certificates.

use std::collections::BTreeSet;

use certshift_core::path::{IssuerIndex, Path, PathEnd, PathVerifier};
use certshift_core::{Certificate, Fingerprint, Usage};

/// A Pod or a Secret's writer chooses the chain, so only so much of it is looked at.
const MAX_CHAIN_LENGTH: usize = 8;

/// The first of `authorities` that `chain`, leaf first, leads up to by valid signatures.
pub(crate) fn root_of<'a>(
    chain: &[Certificate],
    authorities: impl IntoIterator<Item = &'a Certificate>,
) -> Option<Fingerprint> {
    Some(server_path(chain, authorities)?.top().fingerprint())
}

/// The path from the leaf of `chain` to the CA that [`root_of`] finds. Its dates are not judged.
pub(crate) fn server_path<'a>(
    chain: &[Certificate],
    authorities: impl IntoIterator<Item = &'a Certificate>,
) -> Option<Path> {
    let (leaf, sent) = (chain.first()?, [&IssuerIndex::new(chain.iter().take(MAX_CHAIN_LENGTH))]);
    let verifier = PathVerifier { usage: Some(Usage::Server), ..PathVerifier::among(&sent) };
    authorities.into_iter().find_map(|ca| {
        let path = PathVerifier { anchors: Some(&IssuerIndex::new([ca])), ..verifier }.verify(leaf);
        let is_signed = path.links().all(|(child, issuer)| child.is_issued_by(issuer));
        (path.end == PathEnd::Anchor && is_signed).then_some(path)
    })
}

pub(crate) fn fingerprints(certificates: &[Certificate]) -> BTreeSet<Fingerprint> {
    certificates.iter().map(Certificate::fingerprint).collect()
}

/// Whether the two lists hold the same certificates, in any order.
pub(crate) fn are_same(left: &[Certificate], right: &[Certificate]) -> bool {
    fingerprints(left) == fingerprints(right)
}

/// Keeps the first of each certificate that occurs twice.
pub(crate) fn distinct(certificates: impl IntoIterator<Item = Certificate>) -> Vec<Certificate> {
    let mut seen = BTreeSet::new();
    certificates.into_iter().filter(|certificate| seen.insert(certificate.fingerprint())).collect()
}

/// Bundles are always encoded afresh, so that nothing but certificates can reach one.
pub(crate) fn to_pem(certificates: &[Certificate]) -> String {
    certificates.iter().map(Certificate::to_pem).collect()
}
