//! Trying every path from a certificate, depth first, and keeping the best.

use std::cmp::Reverse;
use std::collections::HashMap;

use jiff::Timestamp;

use super::{IssuerIndex, MAX_CANDIDATES, Path, PathEnd, rules};
use crate::{Certificate, Fingerprint, Signature, Usage};

/// The most issuers that a path can have.
pub const MAX_ISSUERS: usize = 16;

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
        best_path(self, certificate)
    }
}

fn best_path(verifier: &PathVerifier<'_>, subject: &Certificate) -> Path {
    let mut search = Search {
        verifier,
        subject,
        issuers: Vec::new(),
        candidates_left: verifier.max_candidates,
        was_cut_short: false,
        not_valid: HashMap::new(),
    };
    let mut best = if verifier.anchors.is_some_and(|anchors| anchors.contains(subject)) {
        search.path(PathEnd::Anchor)
    } else {
        search.extend()
    };
    if search.was_cut_short && best.end == PathEnd::MissingIssuer {
        best.end = PathEnd::TooManyCandidates;
    }
    best
}

struct Search<'a> {
    verifier: &'a PathVerifier<'a>,
    subject: &'a Certificate,
    /// The path so far, with the result of checking each issuer's signature on its child.
    issuers: Vec<Signer<'a>>,
    candidates_left: usize,
    was_cut_short: bool,
    /// Signatures that were checked in vain. A certificate remembers a valid one itself.
    not_valid: HashMap<(Fingerprint, Fingerprint), Signature>,
}

#[derive(Clone, Copy)]
struct Signer<'a> {
    certificate: &'a Certificate,
    signature: Signature,
    is_anchor: bool,
}

impl<'a> Search<'a> {
    /// Returns the best path that begins with the path so far.
    fn extend(&mut self) -> Path {
        let child = self.issuers.last().map_or(self.subject, |last| last.certificate);
        let is_root = child.is_root();
        let mut best: Option<Path> = None;
        for signer in self.signers(child, is_root) {
            self.issuers.push(signer);
            let path = if signer.is_anchor { self.path(PathEnd::Anchor) } else { self.extend() };
            self.issuers.pop();
            if best.as_ref().is_none_or(|best| self.rank(&path) > self.rank(best)) {
                best = Some(path);
            }
        }
        best.unwrap_or_else(|| {
            self.path(if is_root { PathEnd::Root } else { PathEnd::MissingIssuer })
        })
    }

    /// Returns the certificates whose key signed `child`. Only if there is none, it returns those
    /// whose signature cannot be checked.
    fn signers(&mut self, child: &'a Certificate, is_root: bool) -> Vec<Signer<'a>> {
        let mut found = Vec::new();
        let anchors = self.verifier.anchors;
        for anchor in anchors.iter().flat_map(|anchors| anchors.candidates(child)) {
            self.try_signer(child, anchor, true, &mut found);
        }
        if !is_root {
            self.try_issuers(child, &mut found);
        }
        // Go finds an anchor even under another key identifier, so that is a fault and not an end.
        if found.is_empty() {
            for anchor in anchors.iter().flat_map(|anchors| anchors.named(child.issuer())) {
                self.try_signer(child, anchor, true, &mut found);
            }
        }
        found
    }

    fn try_issuers(&mut self, child: &'a Certificate, found: &mut Vec<Signer<'a>>) {
        let indexes = self.verifier.issuers;
        let mut only_roots = false;
        for (position, index) in indexes.iter().enumerate() {
            let earlier = indexes.iter().take(position).copied().chain(self.verifier.anchors);
            let was_tried =
                |issuer| earlier.clone().any(|index: &IssuerIndex| index.contains(issuer));
            for issuer in index.candidates(child) {
                if self.candidates_left == 0 || self.issuers.len() == MAX_ISSUERS {
                    self.was_cut_short = true;
                    return;
                }
                self.candidates_left -= 1;
                if !was_tried(issuer) && (!only_roots || issuer.is_root()) && !self.has(issuer) {
                    self.try_signer(child, issuer, false, found);
                }
            }
            only_roots |= found.iter().any(|signer| signer.signature == Signature::Valid);
        }
    }

    fn try_signer(
        &mut self,
        child: &Certificate,
        issuer: &'a Certificate,
        is_anchor: bool,
        found: &mut Vec<Signer<'a>>,
    ) {
        // One key made the signature, so other keys need no check once that one is known.
        let known = found.first().filter(|first| first.signature == Signature::Valid);
        if known.is_some_and(|known| known.certificate.spki() != issuer.spki()) {
            return;
        }
        let link = (child.fingerprint(), issuer.fingerprint());
        let signature = self.not_valid.get(&link).copied();
        let signature = signature.unwrap_or_else(|| child.signature_by_key_of(issuer));
        if signature == Signature::Valid {
            found.retain(|earlier| earlier.signature == Signature::Valid);
        } else {
            self.not_valid.insert(link, signature);
        }
        if signature != Signature::Invalid {
            found.push(Signer { certificate: issuer, signature, is_anchor });
        }
    }

    /// Whether the path has this CA already. CAs that sign each other would otherwise make a loop.
    fn has(&self, issuer: &Certificate) -> bool {
        issuer == self.subject || self.issuers.iter().any(|it| it.certificate.is_same_ca(issuer))
    }

    fn path(&self, end: PathEnd) -> Path {
        let issuers = self.issuers.iter().map(|signer| signer.certificate.clone()).collect();
        let mut path =
            Path { subject: self.subject.clone(), issuers, end, fault: None, unverifiable: None };
        let unchecked = self.issuers.iter().position(|each| each.signature != Signature::Valid);
        path.unverifiable = unchecked.and_then(|index| path.certificates().nth(index).cloned());
        path.fault = rules::first_fault(&path, self.verifier.usage);
        path
    }

    /// The subject's own dates are the same in every path, so only those of the issuers count.
    fn rank(&self, path: &Path) -> impl Ord + use<> {
        let validities = || path.issuers.iter().map(Certificate::validity);
        let now = self.verifier.now;
        let out_of_date = validities().filter(|it| now.is_some_and(|now| !it.contains(now)));
        (
            path.end,
            path.fault.is_none(),
            path.unverifiable.is_none(),
            Reverse(out_of_date.count()),
            path.respelled_issuer_name().is_none(),
            validities().map(|it| it.not_after).min().unwrap_or(Timestamp::MAX),
            Reverse(path.issuers.len()),
        )
    }
}
