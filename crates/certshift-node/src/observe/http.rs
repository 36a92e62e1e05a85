//! Sends one request to a component of the cluster, on a fresh connection.

use std::error::Error;
use std::fmt::{self, Display};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use certshift_core::{Certificate, Trust, provider};
use certshift_runtime::{Endpoint, explain, http_client};
use http::request::Builder;
use http::{Request, Response, StatusCode};
use jiff::Timestamp;
use rustls::ClientConfig;
use rustls::sign::SingleCertAndKey;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::inventory::StoredCertificate;

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_BODY_BYTES: usize = 1024 * 1024;

/// The client certificate to present, and how to verify the server.
#[derive(Clone, Copy)]
pub(super) struct MutualTls<'a> {
    pub(super) client: &'a StoredCertificate,
    pub(super) server_cas: &'a [Certificate],
    pub(super) server_name: &'a str,
}

impl MutualTls<'_> {
    fn config(self) -> Result<ClientConfig, rustls::Error> {
        let roots = Trust::new(self.server_cas.to_vec(), []).store(Timestamp::now());
        let certified_key = self.client.credential.identity.certified_key().clone();
        Ok(ClientConfig::builder_with_provider(provider().clone())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified_key))))
    }
}

/// Why a request failed, with a clause for a problem's message.
#[derive(Clone, Debug)]
pub(crate) enum RequestError {
    /// One side did not accept the other's certificate.
    Refused(String),
    NotFound(String),
    Failed(String),
}

impl From<&str> for RequestError {
    fn from(cause: &str) -> Self {
        Self::Failed(cause.to_owned())
    }
}

impl Display for RequestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused(cause) | Self::NotFound(cause) | Self::Failed(cause)) = self;
        f.write_str(cause)
    }
}

/// Returns the body of a 200 response.
pub(super) async fn get(
    endpoint: &Endpoint,
    tls: Option<MutualTls<'_>>,
    path: &str,
) -> Result<Vec<u8>, RequestError> {
    call(endpoint, tls, Request::get(path), String::new()).await
}

/// Returns the body of a 200 or 201 response.
pub(super) async fn call(
    endpoint: &Endpoint,
    tls: Option<MutualTls<'_>>,
    request: Builder,
    body: String,
) -> Result<Vec<u8>, RequestError> {
    let path = request.uri_ref().map(ToString::to_string).unwrap_or_default();
    let tls = tls.map(|tls| tls.config().map(|config| (config, tls.server_name))).transpose();
    let response = send(endpoint, tls.map_err(|it| explain(&it))?, request, body).await?;
    let cause = format!("it answered {} for {path}", response.status());
    match response.status() {
        StatusCode::OK | StatusCode::CREATED => Ok(response.into_body()),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(RequestError::Refused(cause)),
        StatusCode::NOT_FOUND => Err(RequestError::NotFound(cause)),
        _ => Err(RequestError::Failed(cause)),
    }
}

/// Returns the response, whatever its status. `tls` has the server's name too.
pub(super) async fn send(
    endpoint: &Endpoint,
    tls: Option<(ClientConfig, &str)>,
    request: Builder,
    body: String,
) -> Result<Response<Vec<u8>>, RequestError> {
    let exchange = tokio::time::timeout(TIMEOUT, exchange(endpoint, tls, request, body));
    exchange.await.map_err(|_| "it did not answer")?.map_err(|it| explain(&*it))
}

/// With TLS 1.3, a server's refusal arrives only when the response is read, inside an HTTP error.
fn explain(error: &(dyn Error + 'static)) -> RequestError {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    match causes.filter_map(|cause| cause.downcast_ref::<io::Error>()).last() {
        Some(io) if explain::as_tls_error(io).is_some() => {
            RequestError::Refused(explain::connection_error(io))
        }
        Some(io) => RequestError::Failed(explain::connection_error(io)),
        None => RequestError::Failed(error.to_string()),
    }
}

async fn exchange(
    endpoint: &Endpoint,
    tls: Option<(ClientConfig, &str)>,
    request: Builder,
    body: String,
) -> Result<Response<Vec<u8>>, Box<dyn Error + Send + Sync>> {
    let request =
        request.header("host", endpoint.to_string()).header("connection", "close").body(body)?;
    let tcp = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?;
    let response = match tls {
        None => http_client::fetch(tcp, request, MAX_BODY_BYTES).await?,
        Some((config, server_name)) => {
            let server_name = server_name.to_owned().try_into()?;
            let stream = TlsConnector::from(Arc::new(config)).connect(server_name, tcp).await?;
            http_client::fetch(stream, request, MAX_BODY_BYTES).await?
        }
    };
    Ok(response.map(Into::into))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_alert_in_place_of_the_response_is_a_refusal() {
        let alert = rustls::Error::AlertReceived(rustls::AlertDescription::BadCertificate);
        let failures = [io::Error::other(alert), io::ErrorKind::ConnectionReset.into()];
        for (failure, is_refusal) in failures.into_iter().zip([true, false]) {
            let stream = tokio::io::join(FailingReader(Some(failure)), tokio::io::sink());
            let error = http_client::fetch(stream, Request::default(), 0).await.unwrap_err();
            assert_eq!(matches!(explain(&error), RequestError::Refused(_)), is_refusal, "{error}");
        }
    }

    struct FailingReader(Option<io::Error>);

    impl tokio::io::AsyncRead for FailingReader {
        fn poll_read(
            mut self: std::pin::Pin<&mut Self>,
            _: &mut std::task::Context<'_>,
            _: &mut tokio::io::ReadBuf<'_>,
        ) -> std::task::Poll<io::Result<()>> {
            self.0.take().map_or(Ok(()), Err).into()
        }
    }
}
