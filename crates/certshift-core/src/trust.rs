//! Verifying a peer's chain against trusted CAs and revocation lists.

mod accepted_chains;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use jiff::Timestamp;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, Error, RootCertStore};

use self::accepted_chains::{AcceptedChains, ChainId};
use crate::{AltName, Certificate, Crl, Revocations, Usage, duration, provider};

/// Trusted CAs and revocation lists. With no roots, every peer is refused.
#[derive(Debug)]
pub struct Trust {
    roots: Vec<Certificate>,
    revocations: Revocations,
    /// The roots that may issue. webpki would let any root do so, even a leaf or a revoked one.
    issuers: Vec<Certificate>,
    anchors: RwLock<Option<Arc<Anchors>>>,
    accepted: AcceptedChains,
}

/// The issuers that are valid throughout a span of time. They are filtered here because webpki
/// ignores a root's dates.
#[derive(Debug)]
struct Anchors {
    span: Range<Timestamp>,
    store: Arc<RootCertStore>,
    clients: Option<Arc<dyn ClientCertVerifier>>,
}

impl Trust {
    pub fn new(
        roots: impl IntoIterator<Item = Certificate>,
        crls: impl IntoIterator<Item = Crl>,
    ) -> Self {
        let mut seen = HashSet::new();
        let roots: Vec<_> =
            roots.into_iter().filter(|root| seen.insert(root.fingerprint())).collect();
        let revocations = Revocations::new(&roots, crls);
        let issuers =
            roots.iter().filter(|root| root.may_issue() && !revocations.revokes(root, &[]));
        Self {
            issuers: issuers.cloned().collect(),
            roots,
            revocations,
            anchors: RwLock::default(),
            accepted: AcceptedChains::default(),
        }
    }

    pub fn roots(&self) -> &[Certificate] {
        &self.roots
    }

    pub fn revocations(&self) -> &Revocations {
        &self.revocations
    }

    pub fn store(&self, now: Timestamp) -> Arc<RootCertStore> {
        self.anchors(now).store.clone()
    }

    /// Verifies the chain, its dates and its usage, but no name. A certificate whose issuer has
    /// no CRL is accepted, so that adding a CA ahead of its CRL locks nobody out.
    pub fn verify(
        &self,
        usage: Usage,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let (time, chain) = (Self::timestamp(now), || [leaf].into_iter().chain(intermediates));
        let id = ChainId::of(usage, chain());
        if !self.accepted.holds(&id, time) {
            self.verify_afresh(usage, leaf, intermediates, now)?;
            self.accepted.insert(id, time..self.verdict_holds_until(chain(), time).unwrap_or(time));
        }
        Ok(())
    }

    fn verify_afresh(
        &self,
        usage: Usage,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let time = Self::timestamp(now);
        let anchors = self.anchors(time);
        let chained = match usage {
            Usage::Server => ParsedCertificate::try_from(leaf).and_then(|parsed| {
                let algorithms = provider().signature_verification_algorithms.all;
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    &anchors.store,
                    intermediates,
                    now,
                    algorithms,
                )
            }),
            Usage::Client => match &anchors.clients {
                Some(verifier) => verifier.verify_client_cert(leaf, intermediates, now).map(drop),
                None => Err(CertificateError::UnknownIssuer.into()),
            },
        };
        chained
            .or_else(|error| if self.is_pinned(usage, leaf, time) { Ok(()) } else { Err(error) })?;
        if self.revokes(leaf, intermediates) {
            return Err(CertificateError::Revoked.into());
        }
        Ok(())
    }

    pub fn verify_name(leaf: &CertificateDer<'_>, name: &ServerName<'_>) -> Result<(), Error> {
        verify_server_name(&ParsedCertificate::try_from(leaf)?, name)
    }

    /// Requires `leaf` to have exactly this URI among its alternative names.
    pub fn verify_uri(leaf: &CertificateDer<'_>, uri: &str) -> Result<(), Error> {
        let leaf = Certificate::from_der(leaf).ok_or(CertificateError::BadEncoding)?;
        if leaf.alt_names().iter().any(|name| matches!(name, AltName::Uri(own) if own == uri)) {
            Ok(())
        } else {
            Err(CertificateError::NotValidForName.into())
        }
    }

    /// The first moment after `now` at which verifying `chain` may give another answer: when a root
    /// becomes valid or expires, or the second after a certificate's last, which is when rustls
    /// starts to refuse it. It is `None` if a certificate's dates cannot be read.
    pub fn verdict_holds_until<'a>(
        &self,
        chain: impl IntoIterator<Item = &'a CertificateDer<'a>>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        chain.into_iter().try_fold(self.anchors(now).span.end, |first, der| {
            let end = duration::after(Certificate::expiry_of(der)?, Duration::from_secs(1));
            Some(if end > now { first.min(end) } else { first })
        })
    }

    pub fn timestamp(time: UnixTime) -> Timestamp {
        let second = i64::try_from(time.as_secs()).ok();
        second.and_then(|second| Timestamp::from_second(second).ok()).unwrap_or(Timestamp::MAX)
    }

    fn anchors(&self, now: Timestamp) -> Arc<Anchors> {
        let known = self.anchors.read().unwrap_or_else(PoisonError::into_inner).clone();
        known.filter(|anchors| anchors.span.contains(&now)).unwrap_or_else(|| {
            let mut store = RootCertStore::empty();
            let valid = self.issuers.iter().filter(|root| root.validity().contains(now));
            store.add_parsable_certificates(
                valid.map(|root| CertificateDer::from(root.der().as_ref())),
            );
            let store = Arc::new(store);
            let clients =
                WebPkiClientVerifier::builder_with_provider(store.clone(), provider().clone())
                    .build()
                    .ok();

            let dates = || {
                self.issuers
                    .iter()
                    .flat_map(|root| [root.validity().not_before, root.validity().not_after])
            };
            let start = dates().filter(|date| *date <= now).max().unwrap_or(Timestamp::MIN);
            let end = dates().filter(|date| *date > now).min().unwrap_or(Timestamp::MAX);
            let anchors = Arc::new(Anchors { span: start..end, store, clients });
            *self.anchors.write().unwrap_or_else(PoisonError::into_inner) = Some(anchors.clone());
            anchors
        })
    }

    /// Whether `leaf` is itself a trusted, self-issued certificate, such as `openssl req -x509`
    /// makes. Trusting one accepts exactly that certificate.
    fn is_pinned(&self, usage: Usage, leaf: &CertificateDer<'_>, now: Timestamp) -> bool {
        let mut same = self.roots.iter().filter(|root| root.der() == leaf && root.is_self_issued());
        same.any(|root| root.usages().contains(&usage) && root.validity().contains(now))
    }

    fn revokes(&self, leaf: &CertificateDer<'_>, intermediates: &[CertificateDer<'_>]) -> bool {
        if self.revocations.crls().is_empty() {
            return false;
        }
        let presented: Vec<_> = [leaf]
            .into_iter()
            .chain(intermediates)
            .filter_map(|der| Certificate::from_der(der))
            .collect();
        // A certificate that cannot be parsed counts as revoked, since it cannot be looked up in
        // the lists.
        presented.len() <= intermediates.len()
            || presented.iter().any(|certificate| self.revocations.revokes(certificate, &presented))
    }
}
