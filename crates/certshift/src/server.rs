mod builder;
mod handshake;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use certshift_core::AltName;
use rustls::ServerConfig;

pub use self::builder::ServerTlsBuilder;
use crate::sources::Sources;
use crate::{Changes, Error, Status};

/// The server side of TLS, following its files. It is cheap to clone, and watches until the last
/// clone and the last connection are dropped.
///
/// ```
/// # let _files = testkit::enter_example_folder();
/// let tls = certshift::ServerTls::builder()
///     .identity("certs/tls.crt", "certs/tls.key")
///     .client_roots("certs/ca.crt")
///     .allow_name("spiffe://example.org/billing")
///     .watch()?;
/// # Ok::<(), certshift::Error>(())
/// ```
#[derive(Clone)]
#[cfg_attr(
    not(feature = "tokio"),
    expect(dead_code, reason = "only listeners and streams read some fields")
)]
pub struct ServerTls {
    pub(crate) sources: Arc<Sources>,
    allowed: Arc<[AltName]>,
    alpn: Arc<[Vec<u8>]>,
    pub(crate) handshake_timeout: Duration,
    #[cfg_attr(
        feature = "tokio",
        allow(dead_code, reason = "only the HTTP and gRPC adapters read it")
    )]
    pub(crate) grace: Duration,
    latest: Arc<handshake::Latest>,
}

impl ServerTls {
    /// Starts naming the files.
    pub fn builder() -> ServerTlsBuilder {
        ServerTlsBuilder::default()
    }

    /// A config for a library that takes one for good. Each handshake made with it uses the newest
    /// files. Session resumption is off and must stay so, since it skips verification.
    ///
    /// ```
    /// # let _files = testkit::enter_example_folder();
    /// let tls = certshift::ServerTls::builder().identity("certs/tls.crt", "certs/tls.key").watch()?;
    /// let config = std::sync::Arc::new(tls.rustls_config());
    /// let connection = certshift::rustls::ServerConnection::new(config)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn rustls_config(&self) -> ServerConfig {
        handshake::lasting_config(self)
    }

    /// What is loaded: each identity in the order given, then the trust.
    pub fn status(&self) -> Vec<Status> {
        self.sources.handles().iter().map(Status::of).collect()
    }

    /// Subscribes to reloads of any of the files.
    pub fn changes(&self) -> Changes {
        Changes::of(&self.sources.handles())
    }

    /// Reads the files now, blocking, with no quiet time, and says whether anything changed.
    /// On an error the previous value stays in use.
    pub fn reload(&self) -> Result<bool, Error> {
        self.sources.reload()
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn current_config(&self) -> Arc<ServerConfig> {
        self.latest.config(self)
    }

    /// Offers `protocols`, unless the user chose some.
    #[cfg(any(feature = "hyper-server", feature = "tonic-server"))]
    pub(crate) fn or_alpn(&self, protocols: &[&str]) -> Self {
        let alpn = if self.alpn.is_empty() {
            crate::sources::protocol_names(protocols).into()
        } else {
            self.alpn.clone()
        };
        Self { alpn, latest: Arc::default(), ..self.clone() }
    }
}

impl fmt::Debug for ServerTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerTls").finish_non_exhaustive()
    }
}
