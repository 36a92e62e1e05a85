//! Two ways to one endpoint. The near one, a port-forward, shows its certificate. The far one, the
//! API server's Pod proxy, takes the network path that real calls take, but verifies nothing.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use certshift_core::{Certificate, Code, provider};
use certshift_runtime::explain;
use certshift_runtime::probe::{self, ServedChain};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{AlertDescription, DigitallySignedStruct, Error, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::catalogue;
use crate::observe::review::Review;
use crate::observe::route::{Stop, why_unread};
use crate::webhook::Patient;
use certshift_kube::legacy::api::{Cluster, Forward, message_of};
use certshift_kube::legacy::objects::text_at;

const LARGEST_REPLY: usize = 3 * 1024 * 1024;

/// How far a call got.
pub(crate) enum Reach {
    Answered(u16, Vec<u8>),
    /// With the API server's own words, if it was the caller.
    Failed(Code, Option<String>),
    Untried(String),
}

pub(crate) struct Call<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) patient: &'a Patient,
    pub(crate) stop: &'a Stop,
    pub(crate) review: &'a Review,
    pub(crate) is_direct: bool,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Call<'_> {
    /// The first connection to a kubelet after the API server's client certificate was renewed fails.
    pub(crate) async fn near(&self) -> (Option<ServedChain>, Reach) {
        match self.try_near().await {
            (None, Reach::Untried(_)) if !self.is_direct => self.try_near().await,
            result => result,
        }
    }

    async fn try_near(&self) -> (Option<ServedChain>, Reach) {
        let mut served = None;
        let name = self.patient.site.server_name();
        let attempt = async {
            let (stream, mut forward) = self.dial().await?;
            let shown = match probe::handshake(stream, &name).await {
                Ok(shown) => served.insert(shown),
                Err(error) => return Err(self.failed(&error, forward.as_mut(), false).await),
            };
            let (stream, mut forward) = self.dial().await?;
            match self.ask(stream, &name, &shown.leaf).await {
                Ok(answer) => Ok(answer),
                Err(error) => {
                    Err(self.failed(&error, forward.as_mut(), shown.wants_client_certificate).await)
                }
            }
        };
        let reach = match tokio::time::timeout(self.patient.timeout(), attempt).await {
            Ok(Ok(reach) | Err(reach)) => reach,
            Err(_) => Reach::Failed(Code::Timeout, None),
        };
        (served, reach)
    }

    pub(crate) async fn far(&self) -> Reach {
        let Some(pod) = &self.stop.pod else {
            return Reach::Untried(
                "only a Pod can be reached through the API server's proxy".to_owned(),
            );
        };
        let (pods, port) = (pod.kind.all_in(&pod.namespace).path(), self.stop.address.port);
        let path = self
            .patient
            .path()
            .split('/')
            .map(|part| {
                if part.is_empty() {
                    String::new()
                } else {
                    certshift_kube::legacy::api::segment(part)
                }
            })
            .collect::<Vec<_>>()
            .join("/");
        let url = format!(
            "{pods}/https:{}:{port}/proxy{path}",
            certshift_kube::legacy::api::segment(&pod.name)
        );
        let request = if self.review.body.is_some() {
            http::Request::post(url)
        } else {
            http::Request::get(url)
        };
        let cluster = self.cluster.wary(self.patient.timeout() + Duration::from_millis(500));
        let (status, answer) = match cluster
            .send(request, self.review.body.as_ref().map(|body| ("application/json", body)))
            .await
        {
            Ok(answered) => answered,
            Err(cause) if cause == certshift_kube::legacy::api::NO_ANSWER => {
                return Reach::Failed(Code::Timeout, None);
            }
            Err(cause) => return Reach::Untried(format!("the API server's proxy failed: {cause}")),
        };
        let message = message_of(&answer);
        match message.strip_prefix("error trying to reach service: ").filter(|_| status == 503) {
            Some(error) => match catalogue::explain(error).first() {
                // The proxy sends no server name and offers HTTP/2, which real calls do otherwise.
                Some(cause) if cause.text == "remote error: tls:" => {
                    Reach::Untried(format!("the proxy's handshake is refused: {error}"))
                }
                cause => Reach::Failed(
                    cause.map_or(Code::ConnectionClosed, |it| it.code),
                    Some(error.to_owned()),
                ),
            },
            None if status == 403 && message.contains("pods/proxy") => Reach::Untried(format!(
                "not allowed: grant get and create on pods/proxy in namespace {}",
                pod.namespace
            )),
            None if self.is_from_the_proxy(status, &answer, &message) => {
                Reach::Untried(format!("the API server's proxy says: {message}"))
            }
            None => Reach::Answered(status, answer),
        }
    }

    /// The API server words its own refusals as a `Status`. So does an aggregated API, to a stranger.
    fn is_from_the_proxy(&self, status: u16, answer: &[u8], message: &str) -> bool {
        let is_status = status >= 400
            && serde_json::from_slice(answer).is_ok_and(|body| text_at(&body, "/kind") == "Status");
        let is_about_the_pod = ["pods \"", "webhook \"", "address not allowed"]
            .iter()
            .any(|sign| message.contains(sign));
        is_status && (self.review.body.is_some() || status == 429 || is_about_the_pod)
    }

    async fn dial(&self) -> Result<(Box<dyn Stream>, Option<Forward>), Reach> {
        let address = &self.stop.address;
        if self.is_direct {
            return match TcpStream::connect((address.host.as_str(), address.port)).await {
                Ok(stream) => Ok((Box::new(stream), None)),
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    Err(Reach::Failed(Code::ConnectionRefused, None))
                }
                Err(error) => {
                    Err(Reach::Untried(format!("{address} cannot be dialled from here: {error}")))
                }
            };
        }
        let no_pod = || {
            Reach::Untried(
                "it is no Pod, so there is no port-forward; --direct dials it from here".to_owned(),
            )
        };
        let opened = self
            .cluster
            .port_forward(self.stop.pod.as_ref().ok_or_else(no_pod)?, address.port)
            .await;
        let (stream, forward) = opened.map_err(|error| Reach::Untried(why_unread(error)))?;
        Ok((Box::new(stream), Some(forward)))
    }

    async fn ask(
        &self,
        stream: Box<dyn Stream>,
        name: &str,
        leaf: &Certificate,
    ) -> io::Result<Reach> {
        let builder = rustls::ClientConfig::builder_with_provider(provider().clone())
            .with_safe_default_protocol_versions();
        let verifier = Arc::new(Pinned(leaf.der().clone()));
        let mut config = builder
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        let server_name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        let stream =
            tokio_rustls::TlsConnector::from(Arc::new(config)).connect(server_name, stream).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        let method = if self.review.body.is_some() { "POST" } else { "GET" };
        let request =
            http::Request::builder().method(method).uri(self.patient.path()).header("host", name);
        let body = self.review.body.as_ref().map(ToString::to_string).unwrap_or_default();
        let request = request
            .header("content-type", "application/json")
            .body(body)
            .map_err(io::Error::other)?;
        let exchange = async {
            let response = sender.send_request(request).await.map_err(io::Error::other)?;
            let status = response.status().as_u16();
            let reply = Limited::new(response.into_body(), LARGEST_REPLY)
                .collect()
                .await
                .map_err(io::Error::other)?;
            Ok(Reach::Answered(status, reply.to_bytes().into()))
        };
        tokio::pin!(exchange);
        tokio::select! { answer = &mut exchange => answer, _ = connection => exchange.await }
    }

    async fn failed(
        &self,
        error: &io::Error,
        forward: Option<&mut Forward>,
        was_asked_for_certificate: bool,
    ) -> Reach {
        let tls = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>());
        let code = match tls {
            Some(Error::AlertReceived(AlertDescription::CertificateRequired)) => {
                Code::ClientCertificateRequired
            }
            _ if was_asked_for_certificate => Code::ClientCertificateRequired,
            Some(Error::InvalidMessage(_)) => Code::NotTls,
            Some(other) => {
                return Reach::Untried(format!(
                    "no handshake from here: {}",
                    explain::tls_error(other)
                ));
            }
            None => match futures_util::future::OptionFuture::from(forward.map(Forward::error))
                .await
                .flatten()
            {
                Some(said) if said.contains("connection refused") => Code::ConnectionRefused,
                Some(said) if !said.contains("reset") && !said.contains("broken pipe") => {
                    return Reach::Untried(format!("the port-forward failed: {said}"));
                }
                _ => Code::ConnectionClosed,
            },
        };
        Reach::Failed(code, None)
    }
}

/// Accepts the certificate that the first handshake showed, which is judged apart from this.
#[derive(Debug)]
struct Pinned(CertificateDer<'static>);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        (*leaf == self.0).then(ServerCertVerified::assertion).ok_or_else(|| {
            Error::General("its certificate changed between two handshakes".to_owned())
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls12_signature(
            message,
            leaf,
            signed,
            &provider().signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature(
            message,
            leaf,
            signed,
            &provider().signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
