//! Verifying a peer's chain against trusted CAs and revocation lists.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, Error, RootCertStore};

use crate::{Certificate, Crl, Usage, duration, provider};

/// With no roots it trusts nobody.
#[derive(Debug)]
pub struct Trust {
    roots: Vec<Certificate>,
    crls: Vec<Crl>,
    store: Arc<RootCertStore>,
    clients: OnceLock<Option<Arc<dyn ClientCertVerifier>>>,
}

impl Trust {
    pub fn new(
        roots: impl IntoIterator<Item = Certificate>,
        crls: impl IntoIterator<Item = Crl>,
    ) -> Self {
        let mut seen = HashSet::new();
        let roots: Vec<_> =
            roots.into_iter().filter(|root| seen.insert(root.fingerprint())).collect();
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(
            roots.iter().map(|root| CertificateDer::from(root.der().as_ref())),
        );

        let mut newest: Vec<Crl> = Vec::new();
        for crl in crls {
            if !newest.iter().any(|kept| *kept == crl || kept.supersedes(&crl)) {
                newest.retain(|kept| !crl.supersedes(kept));
                newest.push(crl);
            }
        }
        Self { roots, crls: newest, store: Arc::new(store), clients: OnceLock::new() }
    }

    pub fn roots(&self) -> &[Certificate] {
        &self.roots
    }

    pub fn crls(&self) -> &[Crl] {
        &self.crls
    }

    pub fn store(&self) -> &RootCertStore {
        &self.store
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
        let chained = match usage {
            Usage::Server => ParsedCertificate::try_from(leaf).and_then(|parsed| {
                let algorithms = provider().signature_verification_algorithms.all;
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    &self.store,
                    intermediates,
                    now,
                    algorithms,
                )
            }),
            Usage::Client => match self.clients() {
                Some(verifier) => verifier.verify_client_cert(leaf, intermediates, now).map(drop),
                None => Err(CertificateError::UnknownIssuer.into()),
            },
        };
        chained.or_else(|error| if self.pins(usage, leaf, now) { Ok(()) } else { Err(error) })?;
        if self.revokes(leaf, intermediates) {
            return Err(CertificateError::Revoked.into());
        }
        Ok(())
    }

    pub fn verify_name(leaf: &CertificateDer<'_>, name: &ServerName<'_>) -> Result<(), Error> {
        verify_server_name(&ParsedCertificate::try_from(leaf)?, name)
    }

    /// The first moment after `now` at which verifying `chain` may give another answer: the second
    /// after a certificate's last, which is when rustls starts to refuse it.
    pub fn next_expiry<'a>(
        chain: impl IntoIterator<Item = &'a CertificateDer<'a>>,
        now: Timestamp,
    ) -> Timestamp {
        let ends = chain
            .into_iter()
            .filter_map(|der| Certificate::from_der(der))
            .map(|certificate| certificate.validity().not_after);
        ends.map(|end| duration::after(end, Duration::from_secs(1)))
            .filter(|end| *end > now)
            .min()
            .unwrap_or(Timestamp::MAX)
    }

    fn clients(&self) -> Option<&Arc<dyn ClientCertVerifier>> {
        let build = || {
            WebPkiClientVerifier::builder_with_provider(self.store.clone(), provider().clone())
                .build()
                .ok()
        };
        self.clients.get_or_init(build).as_ref()
    }

    /// `openssl req -x509` makes a certificate that is its own CA. Trusting it means that very one.
    fn pins(&self, usage: Usage, leaf: &CertificateDer<'_>, now: UnixTime) -> bool {
        let now =
            i64::try_from(now.as_secs()).ok().and_then(|now| Timestamp::from_second(now).ok());
        self.roots.iter().filter(|root| root.der() == leaf && root.is_self_issued()).any(|root| {
            root.usages().contains(&usage) && now.is_some_and(|now| root.validity().contains(now))
        })
    }

    fn revokes(&self, leaf: &CertificateDer<'_>, intermediates: &[CertificateDer<'_>]) -> bool {
        if self.crls.is_empty() {
            return false;
        }
        let presented: Vec<_> = [leaf]
            .into_iter()
            .chain(intermediates)
            .filter_map(|der| Certificate::from_der(der))
            .collect();
        // What cannot be read cannot be shown to be off the lists.
        presented.len() <= intermediates.len()
            || presented.iter().any(|certificate| {
                self.crls.iter().filter(|crl| crl.lists(certificate)).any(|crl| {
                    let mut issuers = presented.iter().chain(&self.roots);
                    issuers
                        .any(|issuer| crl.is_signed_by(issuer) && certificate.is_signed_by(issuer))
                })
            })
    }
}
