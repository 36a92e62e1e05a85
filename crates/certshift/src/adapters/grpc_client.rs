//! A tonic channel that moves to new files.

use std::convert::Infallible;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response, Uri};
use tonic::body::Body;
use tonic::transport::{Channel, Endpoint};
use tower_service::Service;

use super::connector::Connector;
use crate::client::pool::Pool;
use crate::error::invalid;
use crate::{ClientTls, Error};

/// Stands in for tonic's `Channel`. It connects at the first call and again whenever it must.
///
/// New calls move to a new connection when the identity or the trust changes, or the server's
/// certificate expires. Calls in flight go on; if their server is no longer trusted, only for the
/// [`grace`](crate::ClientTlsBuilder::grace) time.
#[derive(Clone)]
pub struct GrpcChannel(Arc<Pool<Channel, Infallible>>);

impl ClientTls {
    /// A channel to `https://HOST:PORT`. `configure` may set time-outs and the like, but not
    /// `tls_config` or `origin`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let _files = testkit::enter_example_folder();
    /// # use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
    /// # let server = certshift::ServerTls::builder().identity("certs/tls.crt", "certs/tls.key").watch()?;
    /// # let listener = server.listen("127.0.0.1:0").await?;
    /// # let uri = format!("https://{}", listener.local_addr()?);
    /// # let (_reporter, service) = tonic_health::server::health_reporter();
    /// # tokio::spawn(listener.serve_grpc(tonic::transport::Server::builder().add_service(service)));
    /// let tls = certshift::ClientTls::builder()
    ///     .identity("certs/tls.crt", "certs/tls.key")
    ///     .roots("certs/ca.crt")
    ///     .watch()?;
    /// let mut client = HealthClient::new(tls.grpc_channel(&uri, |endpoint| endpoint)?);
    /// client.check(HealthCheckRequest::default()).await?;
    /// # Ok(()) }
    /// ```
    pub fn grpc_channel(
        &self,
        uri: &str,
        configure: impl FnOnce(Endpoint) -> Endpoint,
    ) -> Result<GrpcChannel, Error> {
        let wrong =
            || Error::new(invalid(uri, "is not an https URI", "write it as https://HOST:PORT"));
        let secure: Uri = uri
            .parse()
            .ok()
            .filter(|uri: &Uri| uri.scheme_str() == Some("https"))
            .ok_or_else(wrong)?;
        // With an `https` URI, tonic would insist on doing the TLS itself.
        let mut plain = secure.clone().into_parts();
        plain.scheme = Some(http::uri::Scheme::HTTP);
        let endpoint = configure(
            Endpoint::from(Uri::from_parts(plain).map_err(|_| wrong())?).origin(secure.clone()),
        );
        Ok(GrpcChannel(Pool::new(self, &["h2"], move |tls| {
            Ok(endpoint
                .connect_with_connector_lazy(Connector { tls, fixed_uri: Some(secure.clone()) }))
        })))
    }
}

impl Service<Request<Body>> for GrpcChannel {
    type Response = Response<Body>;
    type Error = tonic::transport::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let pool = self.0.clone();
        Box::pin(async move {
            let Ok(mut channel) = pool.client();
            poll_fn(|cx| channel.poll_ready(cx)).await?;
            channel.call(request).await
        })
    }
}

impl fmt::Debug for GrpcChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrpcChannel").finish_non_exhaustive()
    }
}
