//! One GET on a fresh connection, to a component of this node.

use std::sync::Arc;
use std::time::Duration;

use certshift_core::{Trust, provider};
use certshift_runtime::Endpoint;
use certshift_runtime::explain;
use http::Request;
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::sign::SingleCertAndKey;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::observe::authority::Authority;
use crate::observe::inventory::Item;

const TIME_LIMIT: Duration = Duration::from_secs(3);
const MAX_BODY_BYTES: usize = 1024 * 1024;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Who calls, and how the server is verified.
#[derive(Clone, Copy)]
pub(crate) struct Tls<'a> {
    pub(crate) caller: &'a Item,
    pub(crate) authority: &'a Authority,
    pub(crate) server_name: &'a str,
}

/// The body of a 200, as JSON if it is that. The error is a clause that says what went wrong.
pub(crate) async fn get(
    endpoint: &Endpoint,
    tls: Option<Tls<'_>>,
    path: &str,
) -> Result<Value, String> {
    let exchange = async {
        let tcp = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?;
        let Some(Tls { caller, authority, server_name }) = tls else {
            return send(tcp, endpoint, path).await;
        };
        let config = ClientConfig::builder_with_provider(provider().clone())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(
                Trust::new(authority.certificates.clone(), []).store(jiff::Timestamp::now()),
            )
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(
                caller.credential.identity.certified_key().clone(),
            )));
        send(
            TlsConnector::from(Arc::new(config))
                .connect(server_name.to_owned().try_into()?, tcp)
                .await?,
            endpoint,
            path,
        )
        .await
    };
    match tokio::time::timeout(TIME_LIMIT, exchange).await {
        Ok(result) => result.map_err(|error| {
            error.downcast_ref().map_or_else(|| error.to_string(), explain::connection_error)
        }),
        Err(_) => Err("it did not answer".to_owned()),
    }
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    endpoint: &Endpoint,
    path: &str,
) -> Result<Value, Failure> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request = Request::get(path)
        .header("host", endpoint.to_string())
        .header("connection", "close")
        .body(String::new())?;
    let answer = async move {
        let response = sender.send_request(request).await?;
        if response.status() != 200 {
            return Err(format!("it answered {} for {path}", response.status()).into());
        }
        let body = Limited::new(response.into_body(), MAX_BODY_BYTES).collect().await?.to_bytes();
        Ok(serde_json::from_slice(&body).unwrap_or_default())
    };
    tokio::join!(answer, connection).0
}
