//! Serving HTTP with hyper.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tower_service::Service;

use super::serve::{BoxError, serve_connections};
use crate::TlsListener;

/// This is longer than clients keep an idle connection, so that the client is the one to close it.
const IDLE_TIME: Duration = Duration::from_secs(120);

impl TlsListener {
    /// Serves HTTP/1.1 and HTTP/2 with a tower service, such as an axum `Router`, for ever.
    ///
    /// When a client is no longer trusted its connection takes no more requests, and those in
    /// flight have the [`grace`](crate::ServerTlsBuilder::grace) time to finish. Each request has
    /// its [`Peer`](crate::Peer) as an extension. A connection that is silent for two minutes is closed.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let _files = testkit::enter_example_folder();
    /// use axum::{Router, extract::ConnectInfo, routing::get};
    /// use certshift::{Peer, ServerTls};
    ///
    /// async fn whoami(ConnectInfo(peer): ConnectInfo<Peer>) -> String {
    ///     peer.certificate().map(|leaf| leaf.subject()).unwrap_or_default()
    /// }
    ///
    /// let tls = ServerTls::builder().identity("certs/tls.crt", "certs/tls.key").client_roots("certs/ca.crt").watch()?;
    /// let listener = tls.listen("127.0.0.1:0").await?;
    /// # let url = format!("https://{}/", listener.local_addr()?);
    /// tokio::spawn(listener.serve(Router::new().route("/", get(whoami))));
    /// # let client = certshift::ClientTls::builder().identity("certs/tls.crt", "certs/tls.key").roots("certs/ca.crt").watch()?;
    /// # let client = client.reqwest_client(|builder| builder.no_proxy())?;
    /// # assert_eq!(client.current()?.get(url).send().await?.text().await?, "CN=localhost");
    /// # Ok(()) }
    /// ```
    pub async fn serve<S, B>(self, service: S)
    where
        S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
        S::Future: Send,
        S::Error: Into<BoxError>,
        B: Body + Send + 'static,
        B::Data: Send,
        B::Error: Into<BoxError>,
    {
        self.serve_with_shutdown(service, std::future::pending()).await;
    }

    /// Like [`serve`](Self::serve), until `shutdown` completes. Requests in flight then have the
    /// grace time to finish.
    pub async fn serve_with_shutdown<S, B>(self, service: S, shutdown: impl Future<Output = ()>)
    where
        S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
        S::Future: Send,
        S::Error: Into<BoxError>,
        B: Body + Send + 'static,
        B::Data: Send,
        B::Error: Into<BoxError>,
    {
        serve_connections(self, &["h2", "http/1.1"], shutdown, move |stream, retire| {
            let (peer, service) =
                (stream.peer().clone(), TowerToHyperService::new(service.clone()));
            let was_used = Arc::new(AtomicBool::new(false));
            let used = was_used.clone();
            let service = service_fn(move |mut request: Request<Incoming>| {
                used.store(true, Ordering::Relaxed);
                #[cfg(feature = "axum")]
                super::axum::add_connect_info(request.extensions_mut(), &peer);
                request.extensions_mut().insert(peer.clone());
                service.call(request)
            });
            async move {
                let mut builder = auto::Builder::new(TokioExecutor::new());
                builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIME);
                builder.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE_TIME);
                // hyper's own timers start only once the client has shown which version it speaks.
                let stays_silent = async {
                    tokio::time::sleep(IDLE_TIME).await;
                    !was_used.load(Ordering::Relaxed)
                };
                let mut connection =
                    pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
                tokio::select! {
                    biased;
                    () = retire => connection.as_mut().graceful_shutdown(),
                    true = stays_silent => connection.as_mut().graceful_shutdown(),
                    result = &mut connection => return log_end(result),
                }
                log_end(connection.await);
            }
        })
        .await;
    }
}

fn log_end(result: Result<(), BoxError>) {
    if let Err(error) = result {
        tracing::debug!("an HTTP connection failed: {error}");
    }
}
