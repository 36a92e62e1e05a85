//! reqwest clients that move to new files.

use std::fmt;
use std::sync::Arc;

use reqwest::{Client, ClientBuilder};

use crate::ClientTls;
use crate::client::pool::Pool;

/// Hands out a `reqwest::Client` whose connections were all made under the newest files.
///
/// The client is replaced when the identity or the trust changes, or a server's certificate
/// expires. reqwest cannot close a single connection, so requests in flight always run to their end
/// or to their own time-out.
#[derive(Clone)]
pub struct ReqwestClient(Arc<Pool<Client, reqwest::Error>>);

impl ClientTls {
    /// Returns a source of reqwest clients. `configure` sets up everything in each client except
    /// its TLS. To speak only HTTP/1.1, set [`alpn`](crate::ClientTlsBuilder::alpn) to
    /// `["http/1.1"]`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let _files = testkit::enter_example_folder();
    /// # let server = certshift::ServerTls::builder().identity("certs/tls.crt", "certs/tls.key").watch()?;
    /// # let listener = server.listen("127.0.0.1:0").await?;
    /// # let url = format!("https://{}/", listener.local_addr()?);
    /// # tokio::spawn(listener.serve(axum::Router::new().route("/", axum::routing::get(async || "hello"))));
    /// let tls = certshift::ClientTls::builder().roots("certs/ca.crt").roots("extra-cas").watch()?;
    /// let http = tls.reqwest_client(|builder| builder.no_proxy().user_agent("billing"))?;
    /// assert_eq!(http.current()?.get(url).send().await?.text().await?, "hello");
    /// # Ok(()) }
    /// ```
    pub fn reqwest_client(
        &self,
        configure: impl Fn(ClientBuilder) -> ClientBuilder + Send + Sync + 'static,
    ) -> reqwest::Result<ReqwestClient> {
        let pool = Pool::new(self, &["h2", "http/1.1"], move |tls| {
            configure(Client::builder()).tls_backend_preconfigured(tls.rustls_config()).build()
        });
        pool.client()?;
        Ok(ReqwestClient(pool))
    }
}

impl ReqwestClient {
    /// Returns the client to use now. This is cheap, so call it for each request. A client that is
    /// kept makes new connections with the newest files, but goes on reusing its old connections.
    pub fn current(&self) -> reqwest::Result<Client> {
        self.0.client()
    }
}

impl fmt::Debug for ReqwestClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReqwestClient").finish_non_exhaustive()
    }
}
