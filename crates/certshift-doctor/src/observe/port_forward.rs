//! The test call through a port-forward or, with `--direct`, over TCP from this machine.
//!
//! This call shows the certificate that a backend serves. It does not take the API server's network
//! path: a port-forward bypasses sidecars and NetworkPolicies.

use std::io;
use std::sync::Arc;

use certshift_core::{Certificate, Code, provider};
use certshift_kube::ApiClient;
use certshift_kube::client::PortForward;
use certshift_runtime::probe::{self, ServedChain};
use certshift_runtime::{explain, http_client};
use futures_util::future::OptionFuture;
use http::{Method, header};
use rustls::client::danger::{ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{AlertDescription, CertificateError, ClientConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::call_outcome::CallOutcome;
use super::endpoints::Backend;
use super::read_error::ReadError;
use super::review::Review;
use crate::options::DialMode;
use crate::webhook::Webhook;

const MAX_REPLY_BYTES: usize = 3 * 1024 * 1024;

pub(super) struct PortForwardCall<'a> {
    pub(super) client: &'a ApiClient,
    pub(super) webhook: &'a Webhook,
    pub(super) backend: &'a Backend,
    pub(super) review: Option<&'a Review>,
    pub(super) dial_mode: DialMode,
}

pub(crate) struct PortForwardResult {
    /// The backend's certificates, if the first TLS handshake got that far.
    pub(crate) served: Option<ServedChain>,
    pub(crate) outcome: CallOutcome,
    pub(crate) dial_mode: DialMode,
}

struct Connection {
    stream: Box<dyn Stream>,
    /// This is `None` for a direct connection.
    forward: Option<PortForward>,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl PortForwardCall<'_> {
    /// A port-forward that shows nothing is retried once, because the API server's first connection
    /// to a kubelet fails after its client certificate was renewed.
    pub(super) async fn call(&self) -> PortForwardResult {
        match self.attempt().await {
            PortForwardResult { served: None, outcome: CallOutcome::Inconclusive(_), .. }
                if self.dial_mode == DialMode::PortForward =>
            {
                self.attempt().await
            }
            result => result,
        }
    }

    /// Connects twice: first to record the certificates, and then to send the request.
    async fn attempt(&self) -> PortForwardResult {
        // This lives outside the future, so that a timeout of the request does not lose it.
        let mut served = None;
        let server_name = self.webhook.target.server_name();
        let both_connections = async {
            let Connection { stream, mut forward } = self.dial().await?;
            let chain = match probe::handshake(stream, &server_name).await {
                Ok(chain) => served.insert(chain),
                Err(error) => return Err(classify(&error, forward.as_mut()).await),
            };
            let Connection { stream, mut forward } = self.dial().await?;
            match self.send_request(stream, &server_name, &chain.leaf).await {
                Ok(answered) => Ok(answered),
                // A refusal for the lack of a client certificate may arrive as any error.
                Err(_) if chain.wants_client_certificate => {
                    Err(CallOutcome::failed(Code::ClientCertificateRequired))
                }
                Err(error) => Err(classify(&error, forward.as_mut()).await),
            }
        };
        let outcome = match tokio::time::timeout(self.webhook.timeout(), both_connections).await {
            Ok(Ok(outcome) | Err(outcome)) => outcome,
            Err(_) => CallOutcome::failed(Code::Timeout),
        };
        PortForwardResult { served, outcome, dial_mode: self.dial_mode }
    }

    async fn dial(&self) -> Result<Connection, CallOutcome> {
        match self.dial_mode {
            DialMode::PortForward => self.open_port_forward().await,
            DialMode::Direct => self.connect_directly().await,
        }
    }

    async fn open_port_forward(&self) -> Result<Connection, CallOutcome> {
        let Some(pod) = &self.backend.pod else {
            let why = "it is no Pod, so there is no port-forward; --direct dials it from here";
            return Err(CallOutcome::Inconclusive(why.to_owned()));
        };
        match self.client.port_forward(pod, self.backend.address.port).await {
            Ok((stream, forward)) => {
                Ok(Connection { stream: Box::new(stream), forward: Some(forward) })
            }
            Err(error) => Err(CallOutcome::Inconclusive(ReadError::from(error).reason)),
        }
    }

    async fn connect_directly(&self) -> Result<Connection, CallOutcome> {
        let address = &self.backend.address;
        match TcpStream::connect((address.host.as_str(), address.port)).await {
            Ok(stream) => Ok(Connection { stream: Box::new(stream), forward: None }),
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                Err(CallOutcome::failed(Code::ConnectionRefused))
            }
            Err(error) => {
                let error = explain::connection_error(&error);
                let why = format!("{address} cannot be dialled from here: {error}");
                Err(CallOutcome::Inconclusive(why))
            }
        }
    }

    /// Sends the review over a new TLS connection, to a server that must present `leaf`.
    async fn send_request(
        &self,
        stream: Box<dyn Stream>,
        server_name: &str,
        leaf: &Certificate,
    ) -> io::Result<CallOutcome> {
        let connector = TlsConnector::from(Arc::new(pinned_config(leaf)?));
        let name = ServerName::try_from(server_name.to_owned()).map_err(io::Error::other)?;
        let stream = connector.connect(name, stream).await?;
        let request = http::Request::builder()
            .method(if self.review.is_some() { Method::POST } else { Method::GET })
            .uri(self.webhook.path())
            .header(header::HOST, server_name)
            .header(header::CONTENT_TYPE, "application/json")
            .body(self.review.map(|review| review.to_json().to_string()).unwrap_or_default())
            .map_err(io::Error::other)?;
        let response = http_client::fetch(stream, request, MAX_REPLY_BYTES).await?;
        let status = response.status().as_u16();
        Ok(CallOutcome::Answered { status, body: response.into_body().into() })
    }
}

/// Decides whether the backend caused `error`, or whether only doctor's own connection failed.
async fn classify(error: &io::Error, forward: Option<&mut PortForward>) -> CallOutcome {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::AlertReceived(AlertDescription::CertificateRequired)) => {
            CallOutcome::failed(Code::ClientCertificateRequired)
        }
        Some(rustls::Error::InvalidMessage(_)) => CallOutcome::failed(Code::NotTls),
        Some(alert @ rustls::Error::AlertReceived(_)) => CallOutcome::TlsAlert(no_handshake(alert)),
        Some(other) => CallOutcome::Inconclusive(no_handshake(other)),
        // A port-forward's stream only ends. The kubelet sends the reason separately.
        None => match OptionFuture::from(forward.map(PortForward::kubelet_error)).await.flatten() {
            Some(reason) if reason.contains("connection refused") => {
                CallOutcome::failed(Code::ConnectionRefused)
            }
            Some(reason) if !reason.contains("reset") && !reason.contains("broken pipe") => {
                CallOutcome::Inconclusive(format!("the port-forward failed: {reason}"))
            }
            _ => CallOutcome::failed(Code::ConnectionClosed),
        },
    }
}

/// Most of rustls's own messages are the names of Rust values, so none of them is passed on.
fn no_handshake(error: &rustls::Error) -> String {
    use rustls::Error;
    let reason = match error {
        Error::General(reason) => reason.clone(),
        Error::AlertReceived(alert) => format!("it sent TLS alert {}", u8::from(*alert)),
        Error::InvalidCertificate(CertificateError::BadSignature) => {
            "its key does not belong to its certificate".to_owned()
        }
        Error::InvalidCertificate(_) => "certshift cannot use its certificate or key".to_owned(),
        Error::NoCertificatesPresented | Error::PeerIncompatible(_) => explain::tls_error(error),
        _ => "it does not follow the TLS protocol".to_owned(),
    };
    format!("no handshake from here: {reason}")
}

fn pinned_config(leaf: &Certificate) -> io::Result<ClientConfig> {
    let mut config = ClientConfig::builder_with_provider(provider().clone())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(PinningVerifier { leaf: leaf.der().clone() }))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

/// Accepts only the certificate that the first TLS handshake showed. Whether the API server would
/// trust that certificate is diagnosed separately.
#[derive(Debug)]
struct PinningVerifier {
    leaf: CertificateDer<'static>,
}

impl ServerCertVerifier for PinningVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        (*leaf == self.leaf).then(ServerCertVerified::assertion).ok_or_else(|| {
            rustls::Error::General("its certificate changed between two handshakes".to_owned())
        })
    }

    certshift_core::verify_handshake_signatures!();
}

#[cfg(test)]
mod tests {
    use rustls::{Error, OtherError, PeerMisbehaved};

    use super::*;

    #[test]
    fn a_failed_handshake_is_described_in_words() {
        let other = || OtherError(Arc::new(io::Error::other("UnsupportedCriticalExtension")));
        let cases = [
            (Error::AlertReceived(AlertDescription::InternalError), "it sent TLS alert 80"),
            (CertificateError::BadSignature.into(), "its key does not belong to its certificate"),
            (
                CertificateError::Other(other()).into(),
                "certshift cannot use its certificate or key",
            ),
            (Error::Other(other()), "it does not follow the TLS protocol"),
            (PeerMisbehaved::MissingKeyShare.into(), "it does not follow the TLS protocol"),
            (Error::General("its certificate changed".into()), "its certificate changed"),
        ];
        for (error, reason) in cases {
            assert_eq!(no_handshake(&error), format!("no handshake from here: {reason}"));
        }
    }
}
