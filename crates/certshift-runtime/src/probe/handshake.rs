//! One TLS handshake that records what the server sends, trusted or not.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use certshift_core::{Certificate, KeyAlgorithm, Name, NameId, provider};
use certshift_files::lock;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, Error,
    SignatureAlgorithm, SignatureScheme,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServedChain {
    pub leaf: Certificate,
    /// The other certificates that the server sent, in its order.
    pub others: Vec<Certificate>,
    pub wants_client_certificate: bool,
    /// The subjects of the CAs that the server named when it asked for a client certificate.
    pub accepted_cas: BTreeSet<NameId>,
}

/// A server may have one certificate for each type of key, and chooses by what the client accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyType {
    Rsa,
    Ecdsa,
    Ed25519,
}

impl KeyType {
    pub fn of(certificate: &Certificate) -> Option<Self> {
        match certificate.key_algorithm() {
            KeyAlgorithm::Rsa { .. } => Some(Self::Rsa),
            KeyAlgorithm::P256 | KeyAlgorithm::P384 | KeyAlgorithm::P521 => Some(Self::Ecdsa),
            KeyAlgorithm::Ed25519 => Some(Self::Ed25519),
            _ => None,
        }
    }

    fn signs_with(self, scheme: SignatureScheme) -> bool {
        use SignatureScheme::*;
        let key_type = match scheme {
            RSA_PKCS1_SHA256 | RSA_PKCS1_SHA384 | RSA_PKCS1_SHA512 => Self::Rsa,
            RSA_PSS_SHA256 | RSA_PSS_SHA384 | RSA_PSS_SHA512 => Self::Rsa,
            ECDSA_NISTP256_SHA256 | ECDSA_NISTP384_SHA384 | ECDSA_NISTP521_SHA512 => Self::Ecdsa,
            ED25519 => Self::Ed25519,
            _ => return false,
        };
        key_type == self
    }

    /// In TLS 1.2 the cipher suite names the type of key too.
    fn provider(self) -> Arc<CryptoProvider> {
        let algorithm = match self {
            Self::Rsa => SignatureAlgorithm::RSA,
            Self::Ecdsa => SignatureAlgorithm::ECDSA,
            Self::Ed25519 => SignatureAlgorithm::ED25519,
        };
        let mut limited = CryptoProvider::clone(provider());
        limited.cipher_suites.retain(|suite| suite.usable_for_signature_algorithm(algorithm));
        Arc::new(limited)
    }
}

/// Does the probe's TLS handshake over a stream of any kind.
pub async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    server_name: &str,
) -> io::Result<ServedChain> {
    handshake_for(stream, server_name, None).await
}

/// With a `key_type`, the server can only answer with a certificate of that type.
pub(super) async fn handshake_for(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    server_name: &str,
    key_type: Option<KeyType>,
) -> io::Result<ServedChain> {
    let invalid = |error: Error| io::Error::new(ErrorKind::InvalidData, error);
    let recorder = Arc::new(Recorder { key_type, ..Recorder::default() });
    let provider = key_type.map_or_else(|| provider().clone(), KeyType::provider);
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(invalid)?
        .dangerous()
        .with_custom_certificate_verifier(recorder.clone())
        .with_client_cert_resolver(recorder.clone());
    config.resumption = Resumption::disabled();
    let name = ServerName::try_from(server_name.to_owned())
        .map_err(|error| io::Error::new(ErrorKind::InvalidInput, error))?;
    let mut connection = ClientConnection::new(Arc::new(config), name).map_err(invalid)?;

    let mut buffer = vec![0; 8192];
    while connection.is_handshaking() {
        // Stop here: continuing without the client certificate that the server wants would only put
        // an error in its log.
        if recorder.signature_seen.load(Ordering::Relaxed)
            && recorder.client_certificate_requested.load(Ordering::Relaxed)
        {
            break;
        }
        send(&mut connection, &mut stream).await?;
        let length = stream.read(&mut buffer).await?;
        let mut received = buffer
            .get(..length)
            .filter(|bytes| !bytes.is_empty())
            .ok_or(ErrorKind::UnexpectedEof)?;
        while !received.is_empty() && connection.is_handshaking() {
            connection.read_tls(&mut received)?;
            connection.process_new_packets().map_err(invalid)?;
        }
    }
    let wants_client_certificate = recorder.client_certificate_requested.load(Ordering::Relaxed);
    if !wants_client_certificate {
        connection.send_close_notify();
        // The chain has been recorded, so a failure to send close_notify changes nothing.
        let _ = send(&mut connection, &mut stream).await;
    }

    let mut chain = std::mem::take(&mut *lock(&recorder.chain)).into_iter();
    let leaf = chain.next().ok_or_else(|| invalid(CertificateError::BadEncoding.into()))?;
    let accepted_cas = std::mem::take(&mut *lock(&recorder.accepted_cas));
    Ok(ServedChain { leaf, others: chain.collect(), wants_client_certificate, accepted_cas })
}

async fn send(
    connection: &mut ClientConnection,
    stream: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let mut bytes = Vec::new();
    while connection.wants_write() {
        connection.write_tls(&mut bytes)?;
    }
    stream.write_all(&bytes).await?;
    stream.flush().await
}

/// Records the server's chain without verifying it. No data is ever sent over such a connection.
#[derive(Debug, Default)]
struct Recorder {
    key_type: Option<KeyType>,
    chain: Mutex<Vec<Certificate>>,
    signature_seen: AtomicBool,
    client_certificate_requested: AtomicBool,
    accepted_cas: Mutex<BTreeSet<NameId>>,
}

impl Recorder {
    /// Fails on a wrong signature, as every client would. A signature that rustls cannot check,
    /// from a version 1 certificate or a weak key, is accepted so that the certificate can be
    /// reported.
    fn note_signature(
        &self,
        checked: Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        let is_weak =
            lock(&self.chain).first().is_some_and(|leaf| leaf.key_algorithm().weakness().is_some());
        if matches!(checked, Err(Error::InvalidCertificate(CertificateError::BadSignature)))
            && !is_weak
        {
            return checked;
        }
        self.signature_seen.store(true, Ordering::Relaxed);
        Ok(HandshakeSignatureValid::assertion())
    }
}

impl ServerCertVerifier for Recorder {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let leaf = Certificate::from_der(leaf).ok_or(CertificateError::BadEncoding)?;
        *lock(&self.chain) = [leaf]
            .into_iter()
            .chain(others.iter().filter_map(|der| Certificate::from_der(der)))
            .collect();
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.note_signature(verify_tls12_signature(
            message,
            leaf,
            signature,
            &provider().signature_verification_algorithms,
        ))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.note_signature(verify_tls13_signature(
            message,
            leaf,
            signature,
            &provider().signature_verification_algorithms,
        ))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = provider().signature_verification_algorithms.supported_schemes();
        schemes.retain(|scheme| self.key_type.is_none_or(|only| only.signs_with(*scheme)));
        schemes
    }
}

impl ResolvesClientCert for Recorder {
    fn resolve(&self, hints: &[&[u8]], _schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        *lock(&self.accepted_cas) =
            hints.iter().filter_map(|der| Some(Name::from_der(der)?.id())).collect();
        self.client_certificate_requested.store(true, Ordering::Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}
