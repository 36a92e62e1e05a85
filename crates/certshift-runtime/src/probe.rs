//! The one TLS probe: a fresh handshake that shows what an endpoint serves, trusted or not.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use certshift_core::{AltName, Certificate, Code, Problem, duration, provider};
use certshift_files::lock;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::Endpoint;
use crate::explain;

#[derive(Clone, Debug)]
pub struct ServedChain {
    pub leaf: Certificate,
    /// The other certificates that the server sent, in its order.
    pub others: Vec<Certificate>,
    pub wants_client_certificate: bool,
}

/// Does a TLS handshake with `endpoint`. The SNI is `server_name`, or else the endpoint's host.
pub async fn probe(
    endpoint: &Endpoint,
    server_name: Option<&str>,
    timeout: Duration,
) -> Result<ServedChain, Problem> {
    let attempt = async {
        let stream = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?;
        stream.set_nodelay(true)?;
        handshake(stream, server_name.unwrap_or(&endpoint.host)).await
    };
    let cause = match tokio::time::timeout(timeout, attempt).await {
        Ok(Ok(served)) => return Ok(served),
        Ok(Err(error)) => explain::connection_error(&error),
        Err(_) => format!("it did not answer within {}", duration::format(timeout)),
    };
    let fix = "check that the program is running and serves TLS at this address";
    Err(Problem::new(Code::Unreachable, endpoint, format!("shows no certificate: {cause}"), fix))
}

/// Probes an endpoint that should serve `expected`. A server with several certificates sends the
/// right one only when the SNI is one of its names, so such a name is tried too.
pub async fn probe_for(
    endpoint: &Endpoint,
    expected: &Certificate,
    timeout: Duration,
) -> Result<ServedChain, Problem> {
    let plain = probe(endpoint, None, timeout).await;
    if plain.as_ref().is_ok_and(|served| served.leaf == *expected) {
        return plain;
    }
    match fallback_server_name(expected, &endpoint.host) {
        Some(name) => probe(endpoint, Some(&name), timeout).await.or(plain),
        None => plain,
    }
}

/// Returns a DNS name of `leaf` to use as the SNI, unless `host` is one of them already.
fn fallback_server_name(leaf: &Certificate, host: &str) -> Option<String> {
    let names: Vec<_> = leaf
        .alt_names()
        .iter()
        .filter_map(|name| if let AltName::Dns(name) = name { Some(name) } else { None })
        .collect();
    Some(names.first().filter(|_| !names.iter().any(|name| *name == host))?.replacen(
        '*',
        "certshift",
        1,
    ))
}

/// Does the probe's TLS handshake over a stream of any kind.
pub async fn handshake(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    server_name: &str,
) -> io::Result<ServedChain> {
    let invalid = |error: Error| io::Error::new(ErrorKind::InvalidData, error);
    let recorder = Arc::new(Recorder::default());
    let mut config = ClientConfig::builder_with_provider(provider().clone())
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
    Ok(ServedChain { leaf, others: chain.collect(), wants_client_certificate })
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
    chain: Mutex<Vec<Certificate>>,
    signature_seen: AtomicBool,
    client_certificate_requested: AtomicBool,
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
        provider().signature_verification_algorithms.supported_schemes()
    }
}

impl ResolvesClientCert for Recorder {
    fn resolve(&self, _hints: &[&[u8]], _schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.client_certificate_requested.store(true, Ordering::Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

/// The problem of an endpoint that serves another certificate than `file` holds.
pub fn stale(
    endpoint: &Endpoint,
    served: &Certificate,
    file: impl std::fmt::Display,
    stored: &Certificate,
) -> Problem {
    let message = format!("serves another certificate ({served}) than {file} holds ({stored})");
    Problem::new(
        Code::Stale,
        endpoint,
        message,
        "reload or restart the program, or check which file it reads",
    )
}
