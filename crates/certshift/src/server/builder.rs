//! Configuring and starting a `ServerTls`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use certshift_core::{AltName, Problem, Usage};

use super::handshake::HandshakePolicy;
use super::tls::ServerTls;
use crate::error::invalid;
use crate::options::MAX_DURATION;
use crate::sources::{CommonSettings, protocol_names};
use crate::{Error, TlsVersion, WatchOptions};

/// Names the files of a [`ServerTls`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ServerTlsBuilder {
    settings: CommonSettings,
    allowed: Vec<String>,
    admits_anonymous: bool,
}

impl ServerTls {
    /// Returns a builder, with which to name the files.
    pub fn builder() -> ServerTlsBuilder {
        ServerTlsBuilder::default()
    }
}

impl ServerTlsBuilder {
    /// Adds a certificate chain and its key, which may be the same file. With several identities,
    /// the client's SNI chooses, and the first is the default.
    pub fn identity(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.settings.identities.push((certificate.into(), key.into()));
        self
    }

    /// Names a file whose first line is the password of encrypted keys and PKCS#12. The file is
    /// reloaded with them.
    pub fn password_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.password = Some(path.into());
        self
    }

    /// Requires a client certificate, and trusts the CAs in this file or folder. Call it again to
    /// add more. If a folder is emptied, its CAs are no longer trusted.
    pub fn client_roots(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.roots.push(path.into());
        self
    }

    /// Requires a client certificate, and trusts the system's CAs. Anyone can get a certificate
    /// from those, so [`allow_name`](Self::allow_name) is then required.
    pub fn system_client_roots(mut self) -> Self {
        self.settings.system_roots = true;
        self
    }

    /// Also admits clients that present no certificate, for whom
    /// [`Peer::certificate`](crate::Peer::certificate) is `None`. The handler must then decide what
    /// they may do. A certificate that is presented must still pass every check.
    pub fn optional_client_certificates(mut self) -> Self {
        self.admits_anonymous = true;
        self
    }

    /// Refuses the clients that the CRLs in this file or folder revoke. Call it again to add more.
    pub fn crls(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.crls.push(path.into());
        self
    }

    /// Admits only clients whose certificate has one of these DNS names, URIs or IP addresses. The
    /// match is exact: there are no wildcards, and the common name never counts.
    pub fn allow_name(mut self, name: impl Into<String>) -> Self {
        self.allowed.push(name.into());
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
    /// never resumed after a reload, or once a certificate of its client has expired.
    pub fn session_resumption(mut self, enabled: bool) -> Self {
        self.settings.resumes_sessions = enabled;
        self
    }

    /// How long a client has for its handshake. The default is 10 s.
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        self.settings.handshake_timeout = timeout.min(MAX_DURATION);
        self
    }

    /// How long HTTP and gRPC requests in flight may go on once their client is no longer trusted,
    /// or the server shuts down. The default is 30 s.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.settings.grace = grace.min(MAX_DURATION);
        self
    }

    /// Changes how the files are watched.
    pub fn options(mut self, options: WatchOptions) -> Self {
        self.settings.options = options;
        self
    }

    /// Loads the files and starts watching them. A missing, unusable or expired file is an error.
    pub fn watch(self) -> Result<ServerTls, Error> {
        self.start().map_err(Error::new)
    }

    /// Like [`watch`](Self::watch), but waits until the files are present and valid. They are
    /// read on another thread, so this never blocks the executor, and works on any async runtime.
    pub async fn watch_when_ready(self) -> Result<ServerTls, Error> {
        certshift_files::when_ready(move || self.start()).await.map_err(Error::new)
    }

    fn start(&self) -> Result<ServerTls, Problem> {
        let settings = &self.settings;
        if settings.identities.is_empty() {
            return Err(invalid("the server", "has no identity", "name its certificate and key"));
        }
        let restricts_clients = !self.allowed.is_empty() || !settings.crls.is_empty();
        if restricts_clients && !settings.has_roots() {
            let message = "has allowed names or CRLs, but asks clients for no certificate";
            return Err(invalid("the server", message, "name the CAs that sign its clients"));
        }
        if self.admits_anonymous && !settings.has_roots() {
            let message = "has optional client certificates, but no CA to verify them with";
            return Err(invalid("the server", message, "name the CAs that sign its clients"));
        }
        if settings.system_roots && self.allowed.is_empty() {
            return Err(invalid(
                "the server",
                "would admit anyone with a publicly issued certificate",
                "name the clients with allow_name",
            ));
        }
        if let Some(wildcard) = self.allowed.iter().find(|name| name.starts_with("*.")) {
            return Err(invalid(
                format!("the allowed name {wildcard}"),
                "is a wildcard, but names are matched exactly",
                "list each name",
            ));
        }
        let allowed = self.allowed.iter().map(|name| {
            name.parse::<AltName>()
                .map_err(|why| invalid("an allowed name", format!("is wrong: {why}"), "correct it"))
        });
        Ok(ServerTls {
            policy: Arc::new(HandshakePolicy {
                allowed: allowed.collect::<Result<_, _>>()?,
                admits_anonymous: self.admits_anonymous,
                min_version: settings.min_version,
                resumes_sessions: settings.resumes_sessions,
            }),
            sources: Arc::new(settings.start(Usage::Server)?),
            alpn: settings.alpn.clone().into(),
            handshake_timeout: settings.handshake_timeout,
            grace: settings.grace,
            #[cfg(feature = "tokio")]
            connection_configs: Arc::default(),
        })
    }
}
