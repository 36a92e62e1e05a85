//! Serving gRPC with tonic.

use std::convert::Infallible;

use futures_util::{StreamExt, stream};
use http::{Request, Response};
use hyper::body::{Body, Bytes};
use tonic::service::Routes;
use tonic::transport::server::{Connected, Router, TcpConnectInfo, TlsConnectInfo};
use tower_layer::Layer;
use tower_service::Service;

use super::serve::{BoxError, serve_connections};
use crate::{ServerStream, TlsListener};

impl TlsListener {
    /// Serves gRPC for ever, with the tonic server's own settings and layers. Give that server no
    /// `tls_config`. Its layers are applied to each connection, so a limit across connections needs
    /// a layer with shared state, such as tower's `GlobalConcurrencyLimitLayer`.
    ///
    /// When a client is no longer trusted its connection takes no more calls, and those in flight
    /// have the [`grace`](crate::ServerTlsBuilder::grace) time to finish. A request's `peer_certs()`
    /// and `remote_addr()` work as with tonic's own TLS.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let _files = testkit::enter_example_folder();
    /// # let (_reporter, service) = tonic_health::server::health_reporter();
    /// let tls = certshift::ServerTls::builder()
    ///     .identity("certs/tls.crt", "certs/tls.key")
    ///     .client_roots("certs/ca.crt")
    ///     .watch()?;
    /// let router = tonic::transport::Server::builder().add_service(service);
    /// tokio::spawn(tls.listen("127.0.0.1:0").await?.serve_grpc(router));
    /// # Ok(()) }
    /// ```
    pub async fn serve_grpc<L, B>(self, router: Router<L>)
    where
        L: Layer<Routes> + Clone + Send + 'static,
        L::Service:
            Service<Request<tonic::body::Body>, Response = Response<B>> + Clone + Send + 'static,
        <L::Service as Service<Request<tonic::body::Body>>>::Future: Send,
        <L::Service as Service<Request<tonic::body::Body>>>::Error: Into<BoxError> + Send,
        B: Body<Data = Bytes> + Send + 'static,
        B::Error: Into<BoxError>,
    {
        self.serve_grpc_with_shutdown(router, std::future::pending()).await;
    }

    /// Like [`serve_grpc`](Self::serve_grpc), until `shutdown` completes. Calls in flight then have
    /// the grace time to finish.
    pub async fn serve_grpc_with_shutdown<L, B>(
        self,
        router: Router<L>,
        shutdown: impl Future<Output = ()>,
    ) where
        L: Layer<Routes> + Clone + Send + 'static,
        L::Service:
            Service<Request<tonic::body::Body>, Response = Response<B>> + Clone + Send + 'static,
        <L::Service as Service<Request<tonic::body::Body>>>::Future: Send,
        <L::Service as Service<Request<tonic::body::Body>>>::Error: Into<BoxError> + Send,
        B: Body<Data = Bytes> + Send + 'static,
        B::Error: Into<BoxError>,
    {
        // tonic can only shut down a whole server gracefully, so each connection gets its own.
        serve_connections(self, &["h2"], shutdown, move |mut connection, retire| {
            let dropped = connection.when_dropped();
            // The end of this stream shuts the server down, so it ends only with the connection.
            let rest = stream::once(dropped).filter_map(|()| std::future::ready(None));
            let only = stream::iter([Ok::<_, Infallible>(connection)]).chain(rest);
            let server = router.clone().serve_with_incoming_shutdown(only, retire);
            async move {
                if let Err(error) = server.await {
                    tracing::debug!("a gRPC connection failed: {error}");
                }
            }
        })
        .await;
    }
}

impl Connected for ServerStream {
    type ConnectInfo = TlsConnectInfo<TcpConnectInfo>;

    fn connect_info(&self) -> Self::ConnectInfo {
        self.inner.connect_info()
    }
}
