//! A path that the verifier has found, complete or not.

use jiff::Timestamp;

use super::PathFault;
use crate::Certificate;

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
