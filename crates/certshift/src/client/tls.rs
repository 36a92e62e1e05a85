//! `ClientTls`: a client's live files and its rustls config.

use std::fmt;
use std::sync::Arc;

use rustls::ClientConfig;

use super::handshake;
#[cfg(feature = "tokio")]
use super::sessions::ClientSessions;
use super::shared::ClientShared;
use crate::recheck::RecheckTime;
use crate::sources::{is_protocol_name, protocol_names};
use crate::{Changes, Error, Status};

/// The client side of TLS, which reloads when its files change. It is cheap to clone. The files are
/// watched until the last clone and the last connection are dropped.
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
    pub(crate) shared: Arc<ClientShared>,
    pub(crate) config: Arc<ClientConfig>,
    #[cfg(feature = "tokio")]
    pub(crate) sessions: Arc<ClientSessions>,
}

impl ClientTls {
    /// Returns a config for a library that takes one once and keeps it. Each handshake made with it
    /// uses the newest files. Session resumption is off and must stay off, since such a library
    /// would resume with a peer that is no longer trusted.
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

    /// Returns a client with the same files that offers other ALPN protocols. Names that ALPN
    /// cannot carry (empty, or over 255 bytes) are left out.
    #[must_use]
    pub fn with_alpn(&self, protocols: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut config = self.rustls_config();
        config.alpn_protocols = protocol_names(protocols);
        config.alpn_protocols.retain(|name| is_protocol_name(name));
        Self { config: Arc::new(config), ..self.clone() }
    }

    /// Returns the status of the identity, if there is one, and then that of the trust.
    pub fn status(&self) -> Vec<Status> {
        self.shared.sources.handles().iter().map(Status::of).collect()
    }

    /// Subscribes to reloads of any of the files.
    pub fn changes(&self) -> Changes {
        Changes::of(&self.shared.sources.handles())
    }

    /// Reads the files now, without waiting for the quiet time, and returns whether anything
    /// changed. This call blocks. On an error the previous value stays in use.
    pub fn reload(&self) -> Result<bool, Error> {
        self.shared.sources.reload()
    }

    /// Each server that is accepted lowers all of `rechecks`.
    pub(super) fn new(
        shared: Arc<ClientShared>,
        alpn: Vec<Vec<u8>>,
        rechecks: Vec<Arc<RecheckTime>>,
    ) -> Self {
        Self {
            #[cfg(feature = "tokio")]
            sessions: Arc::new(ClientSessions::new(shared.clone(), rechecks.clone())),
            config: Arc::new(handshake::config(&shared, alpn, rechecks)),
            shared,
        }
    }
}

impl fmt::Debug for ClientTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientTls").finish_non_exhaustive()
    }
}
