//! The one path verifier: finds the best path from a certificate to a CA, and says what a client
//! would refuse in it.
//!
//! A *path* is a certificate followed by its issuers. An *anchor* is a certificate that is trusted
//! as it is. A *root* is a certificate that signed itself, trusted or not.
//!
//! It follows RFC 5280 as OpenSSL applies it to TLS, so policies and revocation are not evaluated.
//! rustls-webpki cannot do this job: it ignores key usage and a root's path length, refuses
//! directory-name constraints, and returns no path when it fails. The other verifier crates are
//! prereleases, bring a second crypto library, or compare names byte by byte.

mod fault;
mod index;
mod name_constraints;
mod rules;
mod search;

use jiff::Timestamp;

pub use self::fault::{PathFault, PathFaultKind};
pub use self::index::IssuerIndex;
use crate::{Certificate, Usage};

/// The most candidates that one search tries, not counting anchors.
pub const MAX_CANDIDATES: usize = 1000;

/// What a path is built from and judged by.
#[derive(Clone, Copy)]
pub struct PathVerifier<'a> {
    /// The trusted certificates. Without them, a path ends at any root.
    pub anchors: Option<&'a IssuerIndex>,
    /// Where intermediates are looked for. A later index supplies an intermediate only if no
    /// earlier one has the issuer, since a peer gets only those that are sent. Roots count from all.
    pub issuers: &'a [&'a IssuerIndex],
    /// What the first certificate is used for, if that is known.
    pub usage: Option<Usage>,
    /// A path that is valid at this time is preferred.
    pub now: Option<Timestamp>,
    pub max_candidates: usize,
}

impl<'a> PathVerifier<'a> {
    pub fn among(issuers: &'a [&'a IssuerIndex]) -> Self {
        Self { anchors: None, issuers, usage: None, now: None, max_candidates: MAX_CANDIDATES }
    }

    /// Returns the best path from `certificate`. It prefers, in this order, a path that is
    /// complete, has no fault, has only checked signatures, is valid now, and expires last.
    pub fn verify(&self, certificate: &Certificate) -> Path {
        search::best_path(self, certificate)
    }
}

#[derive(Clone, Debug)]
pub struct Path {
    pub subject: Certificate,
    /// The issuers of `subject`, nearest first.
    pub issuers: Vec<Certificate>,
    pub end: PathEnd,
    /// Why a client would refuse the path, apart from its dates and its end.
    pub fault: Option<PathFault>,
    /// The first certificate whose signature could not be checked. Such a path proves nothing.
    pub unverifiable: Option<Certificate>,
}

/// Why a path goes no further, from the worst end to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathEnd {
    MissingIssuer,
    /// The search was given up, so there may be a better path.
    TooManyCandidates,
    /// It ends at a root that is not an anchor.
    Root,
    Anchor,
}

impl Path {
    pub fn certificates(&self) -> impl Iterator<Item = &Certificate> {
        std::iter::once(&self.subject).chain(&self.issuers)
    }

    /// Each certificate that has an issuer in the path, with that issuer.
    pub fn links(&self) -> impl Iterator<Item = (&Certificate, &Certificate)> {
        self.certificates().zip(&self.issuers)
    }

    pub fn top(&self) -> &Certificate {
        self.issuers.last().unwrap_or(&self.subject)
    }

    pub fn is_complete(&self) -> bool {
        self.end >= PathEnd::Root
    }

    /// The certificate that expires first, and the lowest one if several tie.
    pub fn first_to_expire(&self) -> &Certificate {
        self.certificates().min_by_key(|each| each.validity().not_after).unwrap_or(&self.subject)
    }

    pub fn is_valid_at(&self, now: Timestamp) -> bool {
        self.certificates().all(|each| each.validity().contains(now))
    }

    /// The first certificate that spells its issuer's name otherwise than the issuer does. OpenSSL
    /// accepts that, but Go and rustls compare the bytes.
    pub fn respelled_issuer_name(&self) -> Option<&Certificate> {
        let mut respelled = self.links().filter(|(child, issuer)| !child.has_exact_name_of(issuer));
        respelled.next().map(|(child, _)| child)
    }

    pub fn has_name_constraints(&self) -> bool {
        self.issuers.iter().any(|issuer| issuer.constraints().limits_names)
    }
}
