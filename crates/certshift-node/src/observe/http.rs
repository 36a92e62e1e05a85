//! Sends one GET to a component of this node, on a fresh connection.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use certshift_core::{Trust, provider};
use certshift_runtime::{Endpoint, explain, http_client};
use http::{Request, StatusCode};
use jiff::Timestamp;
use rustls::ClientConfig;
use rustls::sign::SingleCertAndKey;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::authority::Authority;
use super::inventory::StoredCertificate;

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_BODY_BYTES: usize = 1024 * 1024;

/// The client certificate to present, and how to verify the server.
#[derive(Clone, Copy)]
pub(super) struct MutualTls<'a> {
    pub(super) client: &'a StoredCertificate,
    pub(super) server_ca: &'a Authority,
    pub(super) server_name: &'a str,
}

impl MutualTls<'_> {
    fn connector(self) -> Result<TlsConnector, rustls::Error> {
        let roots = Trust::new(self.server_ca.certificates.clone(), []).store(Timestamp::now());
        let certified_key = self.client.credential.identity.certified_key().clone();
        let config = ClientConfig::builder_with_provider(provider().clone())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified_key)));
        Ok(TlsConnector::from(Arc::new(config)))
    }
}

/// Returns the body of a 200 response. The error is a clause that says what went wrong.
pub(super) async fn get(
    endpoint: &Endpoint,
    tls: Option<MutualTls<'_>>,
    path: &str,
) -> Result<Vec<u8>, String> {
    match tokio::time::timeout(TIMEOUT, exchange(endpoint, tls, path)).await {
        Ok(Ok(body)) => Ok(body),
        Ok(Err(error)) => {
            Err(error.downcast_ref().map_or_else(|| error.to_string(), explain::connection_error))
        }
        Err(_) => Err("it did not answer".to_owned()),
    }
}

async fn exchange(
    endpoint: &Endpoint,
    tls: Option<MutualTls<'_>>,
    path: &str,
) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
    let request = Request::get(path)
        .header("host", endpoint.to_string())
        .header("connection", "close")
        .body(String::new())?;
    let tcp = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?;
    let response = match tls {
        None => http_client::fetch(tcp, request, MAX_BODY_BYTES).await?,
        Some(tls) => {
            let server_name = tls.server_name.to_owned().try_into()?;
            let stream = tls.connector()?.connect(server_name, tcp).await?;
            http_client::fetch(stream, request, MAX_BODY_BYTES).await?
        }
    };
    if response.status() != StatusCode::OK {
        return Err(format!("it answered {} for {path}", response.status()).into());
    }
    Ok(response.into_body().into())
}
