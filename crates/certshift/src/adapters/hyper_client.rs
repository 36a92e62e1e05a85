//! A hyper client that moves to new files.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::client::legacy::{Builder, Client, Error, ResponseFuture};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tower_service::Service;

use super::connector::Connector;
use crate::client::pool::Pool;
use crate::{ClientStream, ClientTls};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A pooling hyper client for `https` URIs. Each response has its [`Peer`](crate::Peer) as an
/// extension.
///
/// New requests move to new connections when the identity or the trust changes, or a server's
/// certificate expires. Requests in flight go on; if their server is no longer trusted, only for
/// the [`grace`](crate::ClientTlsBuilder::grace) time.
pub struct HyperClient<B>(Arc<Pool<Client<Connector, B>, Infallible>>);

impl ClientTls {
    /// A hyper client that speaks HTTP/1.1 or HTTP/2, as the server prefers. `configure` may set
    /// its pool and protocol options.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let _files = testkit::enter_example_folder();
    /// # let server = certshift::ServerTls::builder().identity("certs/tls.crt", "certs/tls.key").watch()?;
    /// # let listener = server.listen("127.0.0.1:0").await?;
    /// # let uri = format!("https://{}/", listener.local_addr()?);
    /// # tokio::spawn(listener.serve(axum::Router::new().route("/", axum::routing::get(async || ()))));
    /// let tls = certshift::ClientTls::builder().roots("certs/ca.crt").watch()?;
    /// let client = tls.hyper_client(|builder| builder.pool_max_idle_per_host(8));
    /// let response = client.request(http::Request::get(uri).body(String::new())?).await?;
    /// assert_eq!(response.status(), 200);
    /// # Ok(()) }
    /// ```
    pub fn hyper_client<B>(
        &self,
        configure: impl FnOnce(&mut Builder) -> &mut Builder,
    ) -> HyperClient<B>
    where
        B: Body + Send + 'static,
        B::Data: Send,
    {
        let mut builder = Client::builder(TokioExecutor::new());
        configure(builder.timer(TokioTimer::new()).pool_timer(TokioTimer::new()));
        HyperClient(Pool::new(self, &["h2", "http/1.1"], move |tls| {
            Ok(builder.build(Connector { tls, fixed_uri: None }))
        }))
    }
}

impl<B> HyperClient<B>
where
    B: Body + Send + Unpin + 'static,
    B::Data: Send,
    B::Error: Into<BoxError>,
{
    /// Sends a request.
    pub fn request(&self, request: Request<B>) -> ResponseFuture {
        let Ok(client) = self.0.client();
        client.request(request)
    }
}

impl<B> Service<Request<B>> for HyperClient<B>
where
    B: Body + Send + Unpin + 'static,
    B::Data: Send,
    B::Error: Into<BoxError>,
{
    type Response = Response<Incoming>;
    type Error = Error;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> ResponseFuture {
        self.request(request)
    }
}

impl<B> Clone for HyperClient<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B> fmt::Debug for HyperClient<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HyperClient").finish_non_exhaustive()
    }
}

impl Connection for ClientStream {
    fn connected(&self) -> Connected {
        let connected = Connected::new().extra(self.peer().clone());
        if self.alpn_protocol() == Some(b"h2") { connected.negotiated_h2() } else { connected }
    }
}
