//! Opens a connection to an API server, directly or through a proxy.

use std::future::ready;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{Request, Uri};
use hyper_util::client::legacy::connect::proxy::SocksV5;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;
use tower::{BoxError, Service, ServiceExt};

use super::credentials::basic_header;
use super::proxy::{Protocol, Proxy};
use crate::client::TransportError;
use crate::client::address::Address;
use crate::client::kubeconfig::Server;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The same as client-go's.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub(super) struct Connector {
    pub(super) server: Server,
    pub(super) proxy: Option<Proxy>,
    /// As with kubectl, these two settings apply to an https proxy as well.
    pub(super) tls: Arc<ClientConfig>,
    pub(super) tls_server_name: Option<String>,
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Connector {
    pub(super) async fn connect(&self) -> Result<TokioIo<Box<dyn Stream>>, TransportError> {
        let (server, deadline) = (&self.server.address, Instant::now() + CONNECT_TIMEOUT);
        let stream = match &self.proxy {
            None => within(deadline, tcp(server).boxed()).await?,
            Some(proxy) => within(deadline, self.tunnel(proxy).boxed()).await.map_err(|error| {
                TransportError::explained(
                    format!("the proxy {proxy} failed: {error}"),
                    proxy.fix(server),
                )
            })?,
        };
        if !self.server.is_https {
            return Ok(TokioIo::new(stream));
        }
        let stream = within(deadline, self.handshake(stream, server).boxed()).await;
        // A proxy that inspects TLS shows a certificate of its own.
        stream.map(TokioIo::new).map_err(|error| match &self.proxy {
            Some(proxy) => TransportError::explained(
                format!("{error} (through the proxy {proxy})"),
                proxy.fix(server),
            ),
            None => error,
        })
    }

    async fn tunnel(&self, proxy: &Proxy) -> Result<Box<dyn Stream>, BoxError> {
        let (stream, server) = (tcp(&proxy.address).await?, &self.server.address);
        match proxy.protocol {
            Protocol::Http => http_tunnel(stream, proxy, server).await,
            Protocol::Https => {
                http_tunnel(self.handshake(stream, &proxy.address).await?, proxy, server).await
            }
            Protocol::Socks5 => socks_tunnel(stream, proxy, server).await,
        }
    }

    async fn handshake(
        &self,
        stream: Box<dyn Stream>,
        peer: &Address,
    ) -> Result<Box<dyn Stream>, BoxError> {
        let name = self.tls_server_name.as_ref().unwrap_or(&peer.host);
        let name = ServerName::try_from(name.clone())
            .map_err(|_| format!("{name} is not a valid TLS server name"))?;
        Ok(Box::new(TlsConnector::from(self.tls.clone()).connect(name, stream).await?))
    }
}

async fn within(
    deadline: Instant,
    step: BoxFuture<'_, Result<Box<dyn Stream>, BoxError>>,
) -> Result<Box<dyn Stream>, TransportError> {
    // This is no `Timeout`, which callers take for a request that was sent.
    let late = |_| TransportError::Failed("no connection was made in time".to_owned());
    timeout_at(deadline, step).await.map_err(late)?.map_err(|error| TransportError::of(&*error))
}

async fn tcp(address: &Address) -> Result<Box<dyn Stream>, BoxError> {
    let mut connector = HttpConnector::new();
    connector.set_keepalive(Some(KEEPALIVE));
    connector.set_nodelay(true);
    Ok(Box::new(connector.oneshot(uri(address)?).await?.into_inner()))
}

/// hyper-util's `Tunnel` would not tell the status with which the proxy refused.
async fn http_tunnel(
    stream: Box<dyn Stream>,
    proxy: &Proxy,
    server: &Address,
) -> Result<Box<dyn Stream>, BoxError> {
    let mut request = Request::connect(server.to_string()).header(HOST, server.to_string());
    if let Some((user, password)) = &proxy.login {
        request = request.header(PROXY_AUTHORIZATION, basic_header(user, password)?);
    }
    let mut builder = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) =
        builder.title_case_headers(true).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    let response = sender.send_request(request.body(Body::empty())?).await?;
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()).into());
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)))
}

/// `SocksV5` is given an open stream, because it would hide why a connection failed.
async fn socks_tunnel(
    stream: Box<dyn Stream>,
    proxy: &Proxy,
    server: &Address,
) -> Result<Box<dyn Stream>, BoxError> {
    let mut stream = Some(TokioIo::new(stream));
    let open =
        tower::service_fn(move |_: Uri| ready(stream.take().ok_or(io::ErrorKind::NotConnected)));
    let mut socks = SocksV5::new(uri(&proxy.address)?, open);
    if let Some((user, password)) = &proxy.login {
        socks = socks.with_auth(user.clone(), password.to_string());
    }
    let handshake = socks.call(uri(server)?).boxed();
    Ok(handshake.await?.into_inner())
}

fn uri(address: &Address) -> Result<Uri, BoxError> {
    Ok(format!("http://{address}").parse()?)
}
