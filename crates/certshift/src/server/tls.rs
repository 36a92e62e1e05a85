//! `ServerTls`: a server's live files and its settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;

#[cfg(feature = "tokio")]
use super::connection_config::ConnectionConfigs;
use super::handshake::{ConfigInputs, HandshakePolicy};
use crate::sources::Sources;
use crate::{Changes, Error, Status};

/// The server side of TLS, which reloads when its files change. It is cheap to clone. The files are
/// watched until the last clone and the last connection are dropped.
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
    pub(super) policy: Arc<HandshakePolicy>,
    pub(super) alpn: Arc<[Vec<u8>]>,
    pub(crate) handshake_timeout: Duration,
    #[cfg_attr(
        feature = "tokio",
        allow(dead_code, reason = "only the HTTP and gRPC adapters read it")
    )]
    pub(crate) grace: Duration,
    #[cfg(feature = "tokio")]
    pub(super) connection_configs: Arc<ConnectionConfigs>,
}

impl ServerTls {
    /// Returns a config for a library that takes one once and keeps it. Each handshake made with it
    /// uses the newest files. Session resumption is off and must stay off, since such a library
    /// would resume with a peer that is no longer trusted.
    ///
    /// ```
    /// # let _files = testkit::enter_example_folder();
    /// let tls = certshift::ServerTls::builder().identity("certs/tls.crt", "certs/tls.key").watch()?;
    /// let config = std::sync::Arc::new(tls.rustls_config());
    /// let connection = certshift::rustls::ServerConnection::new(config)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn rustls_config(&self) -> ServerConfig {
        // It sends clients no CA names, because rustls borrows those names and outdated ones are
        // worse than none.
        self.config_inputs().config(Arc::default(), None)
    }

    /// Returns the status of each identity, in the order given, and then that of the trust.
    pub fn status(&self) -> Vec<Status> {
        self.sources.handles().iter().map(Status::of).collect()
    }

    /// Subscribes to reloads of any of the files.
    pub fn changes(&self) -> Changes {
        Changes::of(&self.sources.handles())
    }

    /// Reads the files now, without waiting for the quiet time, and returns whether anything
    /// changed. This call blocks. On an error the previous value stays in use.
    pub fn reload(&self) -> Result<bool, Error> {
        self.sources.reload()
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn connection_config(&self) -> Arc<ServerConfig> {
        self.connection_configs.next(self.config_inputs())
    }

    /// Returns a copy that offers `protocols`, unless the user chose some.
    #[cfg(any(feature = "hyper-server", feature = "tonic-server"))]
    pub(crate) fn with_default_alpn(&self, protocols: &[&str]) -> Self {
        let alpn = if self.alpn.is_empty() {
            crate::sources::protocol_names(protocols).into()
        } else {
            self.alpn.clone()
        };
        Self { alpn, ..self.clone() }
    }

    fn config_inputs(&self) -> ConfigInputs<'_> {
        ConfigInputs { sources: &self.sources, policy: &self.policy, alpn: &self.alpn }
    }
}

impl fmt::Debug for ServerTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerTls").finish_non_exhaustive()
    }
}
