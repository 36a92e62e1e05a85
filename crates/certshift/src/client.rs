mod builder;
mod handshake;
#[cfg(any(feature = "hyper-client", feature = "reqwest", feature = "tonic-client"))]
pub(crate) mod pool;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;

pub use self::builder::ClientTlsBuilder;
use crate::sources::{Sources, is_protocol_name, protocol_names};
use crate::{Changes, Error, Status};

/// The client side of TLS, following its files. It is cheap to clone, and watches until the last
/// clone and the last connection are dropped.
///
/// ```
/// # let _files = testkit::enter_example_folder();
/// let tls = certshift::ClientTls::builder()
///     .identity("certs/tls.crt", "certs/tls.key")
///     .roots("certs/ca.crt")
///     .roots("extra-cas")
///     .watch()?;
/// # Ok::<(), certshift::Error>(())
/// ```
#[derive(Clone)]
pub struct ClientTls {
    pub(crate) shared: Arc<Shared>,
    pub(crate) config: Arc<ClientConfig>,
}

#[allow(dead_code, reason = "each adapter, behind its feature, reads some of the fields")]
pub(crate) struct Shared {
    pub(crate) sources: Sources,
    pub(crate) server_name: Option<ServerName<'static>>,
    pub(crate) handshake_timeout: Duration,
    pub(crate) grace: Duration,
    jitter: Duration,
}

impl ClientTls {
    /// Starts naming the files.
    pub fn builder() -> ClientTlsBuilder {
        ClientTlsBuilder::default()
    }

    /// A config for a library that takes one for good. Each handshake made with it uses the newest
    /// files. Session resumption is off and must stay so, since it skips verification.
    ///
    /// ```
    /// # let _files = testkit::enter_example_folder();
    /// let tls = certshift::ClientTls::builder().roots("certs/ca.crt").watch()?;
    /// let config = std::sync::Arc::new(tls.rustls_config());
    /// let connection = certshift::rustls::ClientConnection::new(config, "localhost".try_into()?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn rustls_config(&self) -> ClientConfig {
        ClientConfig::clone(&self.config)
    }

    /// The same files, offering other ALPN protocols. Names that ALPN cannot carry (empty, or over
    /// 255 bytes) are left out.
    #[must_use]
    pub fn with_alpn(&self, protocols: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut config = self.rustls_config();
        config.alpn_protocols = protocol_names(protocols);
        config.alpn_protocols.retain(|name| is_protocol_name(name));
        Self { shared: self.shared.clone(), config: Arc::new(config) }
    }

    /// What is loaded: the identity, if there is one, then the trust.
    pub fn status(&self) -> Vec<Status> {
        self.shared.sources.handles().iter().map(Status::of).collect()
    }

    /// Subscribes to reloads of any of the files.
    pub fn changes(&self) -> Changes {
        Changes::of(&self.shared.sources.handles())
    }

    /// Reads the files now, blocking, with no quiet time, and says whether anything changed.
    /// On an error the previous value stays in use.
    pub fn reload(&self) -> Result<bool, Error> {
        self.shared.sources.reload()
    }

    /// `first_expiry`, if given, is lowered to the earliest end of any server's chain.
    fn new(shared: Arc<Shared>, alpn: Vec<Vec<u8>>, first_expiry: Option<Arc<AtomicI64>>) -> Self {
        Self { config: Arc::new(handshake::config(&shared, alpn, first_expiry)), shared }
    }
}

impl fmt::Debug for ClientTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientTls").finish_non_exhaustive()
    }
}
