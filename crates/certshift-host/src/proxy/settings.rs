//! The flags of `proxy`, which are also the keys of a `[[proxy]]` table.

use std::path::PathBuf;
use std::time::Duration;

use certshift::rustls::pki_types::ServerName;
use certshift::{ClientTls, ClientTlsBuilder, ServerTls, ServerTlsBuilder, TlsVersion};
use certshift_core::{AltName, Problem, duration};
use certshift_runtime::Endpoint;
use serde::{Deserialize, Deserializer};

use crate::validation::{Mistake, invalid_config, reject_if};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// This is shorter than the 30 s that Kubernetes gives a Pod to stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);
const MAX_CONNECTIONS: usize = 10_000;

#[derive(Clone, Debug, clap::Args, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct ProxySettings {
    /// HOST:PORT on which to accept connections
    #[arg(long, value_name = "ADDR")]
    pub listen: Endpoint,

    /// HOST:PORT to which connections are forwarded, in plain TCP unless an --upstream-* flag is
    /// given
    #[arg(long, value_name = "ADDR")]
    pub upstream: Endpoint,

    /// Serve TLS with this certificate chain
    #[arg(long, value_name = "FILE", help_heading = "Towards clients")]
    pub cert: Option<PathBuf>,

    /// Private key of --cert [default: the --cert file]
    #[arg(long, value_name = "FILE", help_heading = "Towards clients")]
    pub key: Option<PathBuf>,

    /// Require a client certificate from a CA in this file or folder; may be repeated
    #[arg(long, value_name = "PATH", help_heading = "Towards clients")]
    #[serde(default)]
    pub client_ca: Vec<PathBuf>,

    /// Admit only clients whose certificate has this DNS name, URI or IP address; may be repeated
    #[arg(long, value_name = "NAME", help_heading = "Towards clients")]
    #[serde(default)]
    pub allow_name: Vec<AltName>,

    /// Connect to the upstream with TLS, trusting the CAs in this file or folder; may be repeated
    #[arg(long, value_name = "PATH", help_heading = "Towards the upstream")]
    #[serde(default)]
    pub upstream_ca: Vec<PathBuf>,

    /// Connect to the upstream with TLS, trusting the system's CAs; --upstream-cert and
    /// --upstream-name imply this unless --upstream-ca is given
    #[arg(long, help_heading = "Towards the upstream")]
    #[serde(default)]
    pub upstream_system_ca: bool,

    /// Present this certificate chain to the upstream
    #[arg(long, value_name = "FILE", help_heading = "Towards the upstream")]
    pub upstream_cert: Option<PathBuf>,

    /// Private key of --upstream-cert [default: the --upstream-cert file]
    #[arg(long, value_name = "FILE", help_heading = "Towards the upstream")]
    pub upstream_key: Option<PathBuf>,

    /// DNS name, IP address or URI (such as a SPIFFE ID) that the upstream's certificate must have
    /// [default: the host of --upstream]
    #[arg(long, value_name = "NAME", help_heading = "Towards the upstream")]
    pub upstream_name: Option<String>,

    /// Refuse peers that are revoked by the CRLs in this file or folder; may be repeated
    #[arg(long, value_name = "PATH")]
    #[serde(default)]
    pub crl: Vec<PathBuf>,

    /// File whose first line is the password of encrypted keys and PKCS#12 files
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,

    /// ALPN protocols to offer, separated by commas, in order of preference
    #[arg(long, value_name = "PROTOCOL", value_delimiter = ',')]
    #[serde(default)]
    pub alpn: Vec<String>,

    /// Oldest version of TLS to accept on either side: 1.2 or 1.3
    #[arg(long, value_name = "VERSION", value_parser = parse_version, default_value = "1.2")]
    #[serde(default = "default_min_tls_version", deserialize_with = "tls_version")]
    pub min_tls_version: TlsVersion,

    /// Make a full TLS handshake for every connection, on both sides
    #[arg(long)]
    #[serde(default)]
    pub no_session_resumption: bool,

    /// Time limit for each TLS handshake, and for connecting to the upstream
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "10s")]
    #[serde(default = "default_handshake_timeout", deserialize_with = "duration::deserialize")]
    pub handshake_timeout: Duration,

    /// Close new connections while this many are open
    #[arg(long, value_name = "N", default_value_t = MAX_CONNECTIONS)]
    #[serde(default = "default_max_connections")]
    pub max_connections: usize,

    /// How long open connections may continue after SIGTERM
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "25s")]
    #[serde(default = "default_drain_timeout", deserialize_with = "duration::deserialize")]
    pub drain_timeout: Duration,

    /// Close a connection this long after its peer's CA is removed, or the peer's certificate is
    /// revoked or expires. GRACE is a duration [default: leave the connection open]
    #[arg(long, value_name = "GRACE", value_parser = duration::parse)]
    #[serde(default, deserialize_with = "some_duration")]
    pub close_untrusted: Option<Duration>,
}

impl ProxySettings {
    /// Refuses settings that contradict each other, or that would silently protect nothing.
    pub(crate) fn check(&self) -> Result<(), Problem> {
        self.find_mistake().map_err(|Mistake { message, fix }| {
            invalid_config(format!("the proxy on {}", self.listen), message, fix)
        })
    }

    pub(crate) fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let files = [
            &mut self.cert,
            &mut self.key,
            &mut self.upstream_cert,
            &mut self.upstream_key,
            &mut self.password_file,
        ];
        files
            .into_iter()
            .flatten()
            .chain(&mut self.client_ca)
            .chain(&mut self.upstream_ca)
            .chain(&mut self.crl)
    }

    /// Returns `None` if clients connect with plain TCP.
    pub(super) fn server_builder(&self) -> Option<ServerTlsBuilder> {
        let cert = self.cert.as_ref()?;
        let mut builder = ServerTls::builder().identity(cert, self.key.as_ref().unwrap_or(cert));
        builder = self.client_ca.iter().fold(builder, ServerTlsBuilder::client_roots);
        // With no client CA, the CRLs are meant for the upstream alone.
        if !self.client_ca.is_empty() {
            builder = self.crl.iter().fold(builder, ServerTlsBuilder::crls);
        }
        for name in &self.allow_name {
            builder = builder.allow_name(name.to_string());
        }
        if let Some(path) = &self.password_file {
            builder = builder.password_file(path);
        }
        builder = builder.alpn(&self.alpn).min_tls_version(self.min_tls_version);
        builder = builder.session_resumption(!self.no_session_resumption);
        Some(builder.handshake_timeout(self.handshake_timeout))
    }

    /// Returns `None` if the upstream is reached with plain TCP.
    pub(super) fn client_builder(&self) -> Option<ClientTlsBuilder> {
        let mut builder = self.originates_tls().then(ClientTls::builder)?;
        if self.upstream_system_ca || self.upstream_ca.is_empty() {
            builder = builder.system_roots();
        }
        if let Some(cert) = &self.upstream_cert {
            builder = builder.identity(cert, self.upstream_key.as_ref().unwrap_or(cert));
        }
        builder = self.upstream_ca.iter().fold(builder, ClientTlsBuilder::roots);
        builder = self.crl.iter().fold(builder, ClientTlsBuilder::crls);
        if let Some(name) = &self.upstream_name {
            builder = builder.server_name(name);
        }
        if let Some(path) = &self.password_file {
            builder = builder.password_file(path);
        }
        builder = builder.min_tls_version(self.min_tls_version);
        builder = builder.session_resumption(!self.no_session_resumption);
        Some(builder.handshake_timeout(self.handshake_timeout))
    }

    /// Describes both sides for the log, as in `TLS in, plain TCP out to 127.0.0.1:80`.
    pub(super) fn describe(&self) -> String {
        let inbound = match self.cert {
            None => "plain TCP",
            Some(_) if self.client_ca.is_empty() => "TLS",
            Some(_) => "mTLS",
        };
        let outbound = match self.upstream_cert {
            Some(_) => "mTLS",
            None if self.originates_tls() => "TLS",
            None => "plain TCP",
        };
        format!("{inbound} in, {outbound} out to {}", self.upstream)
    }

    fn find_mistake(&self) -> Result<(), Mistake> {
        let serves_tls = self.cert.is_some();
        let verifies_clients = !self.client_ca.is_empty();
        let verifies_peers = verifies_clients || self.originates_tls();
        let is_invalid_name = |name: &String| {
            ServerName::try_from(name.as_str()).is_err()
                && !matches!(name.parse(), Ok(AltName::Uri(_)))
        };

        reject_if(self.key.is_some() && !serves_tls, "has a key but no certificate", "set cert")?;
        reject_if(verifies_clients && !serves_tls, "has client-ca but serves no TLS", "set cert")?;
        reject_if(
            !self.allow_name.is_empty() && !verifies_clients,
            "has allow-name but asks for no client certificate",
            "set client-ca",
        )?;
        reject_if(
            self.upstream_key.is_some() && self.upstream_cert.is_none(),
            "has upstream-key but no certificate",
            "set upstream-cert",
        )?;
        reject_if(
            !serves_tls && !self.originates_tls(),
            "has TLS on neither side",
            "set cert to serve TLS, or upstream-ca to speak it upstream",
        )?;
        reject_if(
            !self.crl.is_empty() && !verifies_peers,
            "has crl but verifies no peer",
            "set client-ca or upstream-ca",
        )?;
        reject_if(
            self.close_untrusted.is_some() && !verifies_peers,
            "has close-untrusted but verifies no peer",
            "set client-ca or upstream-ca",
        )?;
        reject_if(
            self.upstream_name.as_ref().is_some_and(is_invalid_name),
            "has an upstream-name that is no host name or URI",
            "give a host without its port",
        )?;
        reject_if(
            self.alpn.iter().any(|name| !(1..=255).contains(&name.len())),
            "has an empty or overlong alpn",
            "use h2 or the like",
        )?;
        reject_if(
            self.allow_name.iter().any(|name| name.to_string().starts_with("*.")),
            "has a wildcard in allow-name, but names are matched exactly",
            "list each name",
        )?;
        reject_if(
            self.listen == self.upstream,
            "forwards to itself",
            "set upstream to the program's own address",
        )?;
        reject_if(
            self.upstream.port == 0,
            "has an upstream with port 0",
            "set upstream to the program's own address",
        )?;
        reject_if(self.max_connections == 0, "allows no connections", "raise max-connections")?;
        reject_if(
            self.handshake_timeout.is_zero(),
            "allows no time for a handshake",
            "raise handshake-timeout",
        )?;
        Ok(())
    }

    /// Whether the proxy speaks TLS to the upstream.
    fn originates_tls(&self) -> bool {
        self.upstream_system_ca
            || !self.upstream_ca.is_empty()
            || self.upstream_cert.is_some()
            || self.upstream_name.is_some()
    }
}

fn default_handshake_timeout() -> Duration {
    HANDSHAKE_TIMEOUT
}

fn default_drain_timeout() -> Duration {
    DRAIN_TIMEOUT
}

fn default_max_connections() -> usize {
    MAX_CONNECTIONS
}

fn some_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    duration::deserialize(deserializer).map(Some)
}

fn default_min_tls_version() -> TlsVersion {
    TlsVersion::Tls12
}

fn parse_version(version: &str) -> Result<TlsVersion, &'static str> {
    match version {
        "1.2" => Ok(TlsVersion::Tls12),
        "1.3" => Ok(TlsVersion::Tls13),
        _ => Err("the version must be 1.2 or 1.3"),
    }
}

fn tls_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TlsVersion, D::Error> {
    // People write the version with or without quotes.
    let version = serde_json::Value::deserialize(deserializer)?.to_string();
    parse_version(version.trim_matches('"')).map_err(serde::de::Error::custom)
}
