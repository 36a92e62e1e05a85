//! The TLS settings of a connection to an API server.

use std::sync::Arc;

use certshift_core::read::Contents;
use certshift_core::{Certificate, Problem, Trust, Usage, mismatch, provider};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

#[derive(Clone, PartialEq)]
pub(super) struct TlsSettings {
    pub(super) verification: Verification,
    pub(super) certificate: Option<ClientCertificate>,
}

/// How the server's certificate is verified.
#[derive(Clone, PartialEq)]
pub(super) enum Verification {
    Against(Vec<Certificate>),
    /// For `insecure-skip-tls-verify`.
    Skipped,
}

/// Unlike core's `Identity`, this may be X.509 version 1, which the API server accepts.
#[derive(Clone)]
pub(super) struct ClientCertificate(Arc<CertifiedKey>);

#[derive(Debug)]
struct Verifier(Option<Trust>);

impl TlsSettings {
    pub(super) fn client_config(&self) -> Result<ClientConfig, Error> {
        let trust = match &self.verification {
            Verification::Against(roots) => Some(Trust::new(roots.iter().cloned(), [])),
            Verification::Skipped => None,
        };
        let builder = ClientConfig::builder_with_provider(provider().clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier(trust)));
        Ok(match &self.certificate {
            Some(ClientCertificate(key)) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone())))
            }
            None => builder.with_no_client_auth(),
        })
    }
}

impl ClientCertificate {
    pub(super) fn leaf(&self) -> Option<Certificate> {
        Certificate::from_der(self.0.cert.first()?)
    }

    /// The chain is sent in the order of its file, as kubectl sends it.
    pub(super) fn new(certificates: &Contents, keys: &Contents) -> Result<Self, Problem> {
        let chain = certificates.require_certificates()?;
        let key = keys
            .require_keys()?
            .iter()
            .find(|key| chain.first().is_some_and(|leaf| key.belongs_to(leaf)))
            .ok_or_else(|| mismatch(certificates, keys))?;
        let chain = chain.iter().map(|certificate| certificate.der().clone()).collect();
        Ok(Self(Arc::new(CertifiedKey::new(chain, key.signer(&keys.source)?))))
    }
}

impl PartialEq for ClientCertificate {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trust) = &self.0 {
            trust.verify(Usage::Server, leaf, intermediates, now)?;
            Trust::verify_name(leaf, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.unless_skipped(|| {
            verify_tls12_signature(
                message,
                leaf,
                signature,
                &provider().signature_verification_algorithms,
            )
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.unless_skipped(|| {
            verify_tls13_signature(
                message,
                leaf,
                signature,
                &provider().signature_verification_algorithms,
            )
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

impl Verifier {
    /// A signature by an unverified certificate proves nothing, and rustls cannot check one by a
    /// version 1 certificate.
    fn unless_skipped(
        &self,
        verify: impl FnOnce() -> Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.0.is_some() { verify() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}
