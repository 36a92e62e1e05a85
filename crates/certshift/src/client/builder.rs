//! Configuring and starting a `ClientTls`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use certshift_core::{Problem, Usage};

use super::shared::{ClientShared, RequiredName};
use super::tls::ClientTls;
use crate::error::invalid;
use crate::options::MAX_DURATION;
use crate::sources::{CommonSettings, protocol_names};
use crate::{Error, TlsVersion, WatchOptions};

/// Names the files of a [`ClientTls`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientTlsBuilder {
    settings: CommonSettings,
    server_name: Option<String>,
    jitter: Option<Duration>,
}

impl ClientTls {
    /// Returns a builder, with which to name the files.
    pub fn builder() -> ClientTlsBuilder {
        ClientTlsBuilder::default()
    }
}

impl ClientTlsBuilder {
    /// The certificate chain and key to present, which may be the same file.
    pub fn identity(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.settings.identities = vec![(certificate.into(), key.into())];
        self
    }

    /// Names a file whose first line is the password of encrypted keys and PKCS#12. The file is
    /// reloaded with them.
    pub fn password_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.password = Some(path.into());
        self
    }

    /// Trusts the CAs in this file or folder. Call it again to add more. If a folder is emptied,
    /// its CAs are no longer trusted.
    pub fn roots(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.roots.push(path.into());
        self
    }

    /// Trusts the system's CA bundle too, or what `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
    pub fn system_roots(mut self) -> Self {
        self.settings.system_roots = true;
        self
    }

    /// Refuses the servers that the CRLs in this file or folder revoke. Call it again to add more.
    pub fn crls(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.crls.push(path.into());
        self
    }

    /// The name that every server must have, in place of the host that is dialled: a DNS name, an
    /// IP address, or a URI such as a SPIFFE ID. A URI must match exactly, and the dialled host is
    /// still sent as the SNI.
    ///
    /// ```
    /// # let _files = testkit::enter_example_folder();
    /// let tls = certshift::ClientTls::builder()
    ///     .roots("certs/ca.crt")
    ///     .server_name("spiffe://example.org/db")
    ///     .watch()?;
    /// # Ok::<(), certshift::Error>(())
    /// ```
    pub fn server_name(mut self, name: impl Into<String>) -> Self {
        self.server_name = Some(name.into());
        self
    }

    /// The ALPN protocols to offer, in order of preference. The HTTP and gRPC adapters have their
    /// own default.
    pub fn alpn(mut self, protocols: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.settings.alpn = protocol_names(protocols);
        self
    }

    /// The oldest version of TLS to accept. The default is TLS 1.2.
    pub fn min_tls_version(mut self, version: TlsVersion) -> Self {
        self.settings.min_version = version;
        self
    }

    /// Whether TLS sessions are resumed. The default is yes. A session lasts five minutes. It is
    /// never resumed after a reload, or once a certificate of its server has expired.
    pub fn session_resumption(mut self, enabled: bool) -> Self {
        self.settings.resumes_sessions = enabled;
        self
    }

    /// How long connecting and the handshake may each take. The default is 10 s.
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        self.settings.handshake_timeout = timeout.min(MAX_DURATION);
        self
    }

    /// How long HTTP and gRPC requests in flight may go on once their server is no longer trusted.
    /// The default is 30 s.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.settings.grace = grace.min(MAX_DURATION);
        self
    }

    /// A connection pool moves to a new identity after a random part of this time, so that many
    /// clients do not all reconnect at once. The default is 1 s.
    pub fn jitter(mut self, jitter: Duration) -> Self {
        self.jitter = Some(jitter.min(MAX_DURATION));
        self
    }

    /// Changes how the files are watched.
    pub fn options(mut self, options: WatchOptions) -> Self {
        self.settings.options = options;
        self
    }

    /// Loads the files and starts watching them. A missing, unusable or expired file is an error.
    pub fn watch(self) -> Result<ClientTls, Error> {
        self.start().map_err(Error::new)
    }

    /// Like [`watch`](Self::watch), but waits until the files are present and valid. They are
    /// read on another thread, so this never blocks the executor, and works on any async runtime.
    pub async fn watch_when_ready(self) -> Result<ClientTls, Error> {
        certshift_files::when_ready(move || self.start()).await.map_err(Error::new)
    }

    fn start(&self) -> Result<ClientTls, Problem> {
        let settings = &self.settings;
        if !settings.has_roots() {
            return Err(invalid(
                "the client",
                "trusts no CA",
                "name the CAs that sign its servers, or use the system's",
            ));
        }
        let shared = ClientShared {
            server_name: self.server_name.as_deref().map(RequiredName::parse).transpose()?,
            min_version: settings.min_version,
            resumes_sessions: settings.resumes_sessions,
            sources: settings.start(Usage::Client)?,
            handshake_timeout: settings.handshake_timeout,
            grace: settings.grace,
            jitter: self.jitter.unwrap_or(Duration::from_secs(1)),
        };
        Ok(ClientTls::new(Arc::new(shared), settings.alpn.clone(), Vec::new()))
    }
}
