//! A certificate, its chain and its key, put together from whatever the files held.

use std::fmt::Display;
use std::sync::Arc;

use jiff::Timestamp;
use rustls::sign::CertifiedKey;

use crate::path::{IssuerIndex, PathVerifier};
use crate::read::Contents;
use crate::{Certificate, Code, Defect, PrivateKey, Problem, Usage};

const MAX_CERTIFICATES: usize = 100;

/// The certificate chain and key that one side of a TLS handshake presents.
#[derive(Clone, Debug)]
pub struct Identity {
    leaf: Certificate,
    intermediates: Vec<Certificate>,
    key: PrivateKey,
    certified_key: Arc<CertifiedKey>,
    /// Whether an earlier identity sent an intermediate for this issuer, and this one does not.
    has_lost_its_issuer: bool,
}

impl Identity {
    /// Finds the leaf by its key and orders the chain from there, whatever the file's order was.
    pub fn assemble(certificates: &Contents, keys: &Contents) -> Result<Self, Problem> {
        let source = &certificates.source;
        let all = certificates.require_certificates()?;
        if all.len() > MAX_CERTIFICATES {
            let message = format!(
                "holds {} certificates, over the limit of {MAX_CERTIFICATES} for a chain",
                all.len()
            );
            return Err(Problem::new(
                Code::Unreadable,
                source,
                message,
                "keep only the leaf and its intermediates",
            ));
        }
        let keys_source = &keys.source;
        let (key, leaf) = keys
            .require_keys()?
            .iter()
            .find_map(|key| {
                let matches = key.matcher()?;
                let own = all.iter().filter(|certificate| matches(certificate));
                Some((key, own.max_by_key(|certificate| certificate.validity().not_after)?))
            })
            .ok_or_else(|| mismatch(certificates, keys))?;
        let signer = key.signer(keys_source)?;
        if leaf.has(Defect::Version1) {
            let message =
                format!("has an X.509 version 1 certificate ({leaf}), which TLS here refuses");
            let fix = "issue it again with a subjectAltName extension, which makes it version 3";
            return Err(Problem::new(Code::Nonconforming, source, message, fix));
        }

        // The peer verifies the chain, so a link that cannot be checked here is sent too.
        // The root is left out, because a peer that trusts it has it already.
        let intermediates = IssuerIndex::new(all).intermediates_of(leaf);
        let chain = std::iter::once(leaf)
            .chain(&intermediates)
            .map(|certificate| certificate.der().clone());
        let certified_key = Arc::new(CertifiedKey::new(chain.collect(), signer));
        Ok(Self {
            leaf: leaf.clone(),
            intermediates,
            key: key.clone(),
            certified_key,
            has_lost_its_issuer: false,
        })
    }

    /// Notes what this identity has lost against the one that it replaces.
    #[must_use]
    pub fn replacing(self, previous: &Self) -> Self {
        let was_sent = previous.has_lost_its_issuer || previous.issuers().next().is_some();
        let is_same_issuer = previous.leaf.issuer() == self.leaf.issuer();
        Self {
            has_lost_its_issuer: was_sent && is_same_issuer && self.intermediates.is_empty(),
            ..self
        }
    }

    /// This is only a warning, because peers may trust the intermediate itself.
    pub fn lost_issuer_problem(&self, source: &str) -> Option<Problem> {
        self.has_lost_its_issuer.then(|| {
            let message = format!(
                "no longer has the intermediate ({}) that signed its certificate, so peers that trust only the root refuse it",
                self.leaf.issuer().short()
            );
            let fix = "write the full chain, such as certbot's fullchain.pem";
            Problem::new(Code::ChainIncomplete, source, message, fix).warning()
        })
    }

    pub fn leaf(&self) -> &Certificate {
        &self.leaf
    }

    /// The leaf, then its intermediates.
    pub fn chain(&self) -> impl Iterator<Item = &Certificate> {
        std::iter::once(&self.leaf).chain(&self.intermediates)
    }

    pub fn key(&self) -> &PrivateKey {
        &self.key
    }

    pub fn certified_key(&self) -> &Arc<CertifiedKey> {
        &self.certified_key
    }

    /// Refuses a chain that no peer could accept at `now`. A certificate above the leaf's issuer
    /// may be out of date, because it is usually a cross-signature that peers do not need.
    pub fn check_dates(&self, source: &str, now: Timestamp) -> Result<(), Problem> {
        let issuers: Vec<_> = self.issuers().collect();
        let issuer =
            issuers.iter().find(|issuer| issuer.validity().contains(now)).or(issuers.first());
        let problem =
            self.leaf.date_problem(source, now).or_else(|| issuer?.date_problem(source, now));
        problem.map_or(Ok(()), Err)
    }

    /// Refuses a chain that peers would not accept for `usage`, whichever CAs they trust. As with
    /// the dates, only the leaf and its issuer count.
    pub fn check_usage(&self, source: &str, usage: Usage, now: Timestamp) -> Result<(), Problem> {
        let leaf = &self.leaf;
        let refused = |code, why: &dyn Display, fix| {
            let message = format!("has a certificate ({leaf}) that peers refuse: {why}");
            Err(Problem::new(code, source, message, fix))
        };
        let issuers = [&IssuerIndex::new(self.issuers())];
        let verifier =
            PathVerifier { usage: Some(usage), now: Some(now), ..PathVerifier::among(&issuers) };
        let path = verifier.verify(leaf);
        if let Some(fault) = &path.fault {
            return refused(Code::ChainInvalid, fault, fault.fix());
        }
        // Nobody checks the signature of a certificate that is trusted as itself.
        for certificate in path.certificates().filter(|it| !it.is_self_issued()) {
            let mut defects = certificate.defects().iter();
            if let Some(weak) = defects.find(|defect| matches!(defect, Defect::WeakHash(_))) {
                let why = format!("{} has {weak}", certificate.subject().short());
                return refused(Code::WeakSignature, &why, "issue it again with SHA-256");
            }
        }
        if usage == Usage::Server && leaf.alt_names().is_empty() {
            let why = "it has no subjectAltName, and Go and rustls ignore the common name";
            return refused(Code::Nonconforming, &why, "issue it again with a subjectAltName");
        }
        Ok(())
    }

    /// The intermediates that may have signed the leaf.
    fn issuers(&self) -> impl Iterator<Item = &Certificate> {
        self.intermediates.iter().filter(|issuer| issuer.subject() == self.leaf.issuer())
    }
}

/// Explains why none of `keys` belongs to any of `certificates`.
pub fn mismatch(certificates: &Contents, keys: &Contents) -> Problem {
    if let Some(Err(unusable)) =
        keys.keys.first().filter(|key| key.matcher().is_none()).map(|key| key.signer(&keys.source))
    {
        return unusable;
    }
    let leaf = certificates.leaf().map(ToString::to_string).unwrap_or_default();
    let message = if certificates.source == keys.source {
        format!("holds a key that does not belong to its certificate ({leaf})")
    } else {
        format!("does not belong to {} ({leaf})", certificates.source)
    };
    Problem::new(Code::KeyMismatch, &keys.source, message, "write the matching key")
}
