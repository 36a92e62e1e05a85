//! A proxy's flags, which are also the keys of `[[proxy]]`.

use std::path::PathBuf;
use std::time::Duration;

use certshift::{ClientTls, ClientTlsBuilder, ServerTls, ServerTlsBuilder};
use certshift_core::{AltName, Problem, duration};
use certshift_runtime::Endpoint;
use serde::{Deserialize, Deserializer};

use crate::invalid;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Within the 30 s that Kubernetes gives a pod to stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);
const MAX_CONNECTIONS: usize = 10_000;

#[derive(Clone, Debug, clap::Args, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Settings {
    /// Where to accept connections
    #[arg(long, value_name = "ADDR")]
    pub listen: Endpoint,

    /// Where to forward them
    #[arg(long, value_name = "ADDR")]
    pub upstream: Endpoint,

    /// Serve TLS with this certificate chain
    #[arg(long, value_name = "FILE", help_heading = "Towards clients")]
    pub cert: Option<PathBuf>,

    /// Its key [default: the --cert file]
    #[arg(long, value_name = "FILE", help_heading = "Towards clients")]
    pub key: Option<PathBuf>,

    /// Require a client certificate from a CA in this file or folder
    #[arg(long, value_name = "PATH", help_heading = "Towards clients")]
    #[serde(default)]
    pub client_ca: Vec<PathBuf>,

    /// Admit only clients with this DNS name, URI or IP address
    #[arg(long, value_name = "NAME", help_heading = "Towards clients")]
    #[serde(default)]
    pub allow_name: Vec<AltName>,

    /// Speak TLS to the upstream, trusting the CAs in this file or folder
    #[arg(long, value_name = "PATH", help_heading = "Towards the upstream")]
    #[serde(default)]
    pub upstream_ca: Vec<PathBuf>,

    /// Speak TLS to the upstream, trusting the system's CAs [default when there is no --upstream-ca]
    #[arg(long, help_heading = "Towards the upstream")]
    #[serde(default)]
    pub upstream_system_ca: bool,

    /// Present this certificate chain to the upstream
    #[arg(long, value_name = "FILE", help_heading = "Towards the upstream")]
    pub upstream_cert: Option<PathBuf>,

    /// Its key [default: the --upstream-cert file]
    #[arg(long, value_name = "FILE", help_heading = "Towards the upstream")]
    pub upstream_key: Option<PathBuf>,

    /// The name that the upstream must have [default: its host]
    #[arg(long, value_name = "NAME", help_heading = "Towards the upstream")]
    pub upstream_name: Option<String>,

    /// Refuse the peers that the CRLs in this file or folder revoke
    #[arg(long, value_name = "PATH")]
    #[serde(default)]
    pub crl: Vec<PathBuf>,

    /// Open encrypted keys and PKCS#12 with the first line of this file
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,

    /// ALPN protocols to offer, best first
    #[arg(long, value_name = "PROTOCOL", value_delimiter = ',')]
    #[serde(default)]
    pub alpn: Vec<String>,

    /// Time for each handshake, and for connecting to the upstream
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "10s")]
    #[serde(default = "handshake_timeout", deserialize_with = "duration::deserialize")]
    pub handshake_timeout: Duration,

    /// Close new connections while this many are open
    #[arg(long, value_name = "N", default_value_t = MAX_CONNECTIONS)]
    #[serde(default = "max_connections")]
    pub max_connections: usize,

    /// Time for open connections to finish after SIGTERM
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "25s")]
    #[serde(default = "drain_timeout", deserialize_with = "duration::deserialize")]
    pub drain_timeout: Duration,

    /// Close a connection this long after its peer's CA is removed, or its certificate is revoked or expires
    #[arg(long, value_name = "GRACE", value_parser = duration::parse)]
    #[serde(default, deserialize_with = "some_duration")]
    pub close_untrusted: Option<Duration>,
}

impl Settings {
    /// Refuses settings that contradict each other, or that would silently protect nothing.
    pub(crate) fn check(&self) -> Result<(), Problem> {
        let (serves, verifies_clients) = (self.cert.is_some(), !self.client_ca.is_empty());
        let verifies = verifies_clients || self.originates();
        let bad_name = |name: &String| {
            certshift::rustls::pki_types::ServerName::try_from(name.as_str()).is_err()
        };
        let checks = [
            (self.key.is_some() && !serves, "has a key but no certificate", "set cert"),
            (verifies_clients && !serves, "has client-ca but serves no TLS", "set cert"),
            (
                !self.allow_name.is_empty() && !verifies_clients,
                "has allow-name but asks for no client certificate",
                "set client-ca",
            ),
            (
                self.upstream_key.is_some() && self.upstream_cert.is_none(),
                "has upstream-key but no certificate",
                "set upstream-cert",
            ),
            (
                !serves && !self.originates(),
                "has TLS on neither side",
                "set cert to serve TLS, or upstream-ca to speak it upstream",
            ),
            (
                !self.crl.is_empty() && !verifies,
                "has crl but verifies no peer",
                "set client-ca or upstream-ca",
            ),
            (
                self.close_untrusted.is_some() && !verifies,
                "has close-untrusted but verifies no peer",
                "set client-ca or upstream-ca",
            ),
            (
                self.upstream_name.as_ref().is_some_and(bad_name),
                "has an upstream-name that is no host name",
                "give it without a port",
            ),
            (
                self.alpn.iter().any(|name| !(1..=255).contains(&name.len())),
                "has an empty or overlong alpn",
                "use h2 or the like",
            ),
            (
                self.allow_name.iter().any(|name| name.to_string().starts_with("*.")),
                "has a wildcard in allow-name, but names are matched exactly",
                "list each name",
            ),
            (
                self.listen == self.upstream,
                "forwards to itself",
                "set upstream to the program's own address",
            ),
            (
                self.upstream.port == 0,
                "has an upstream with port 0",
                "set upstream to the program's own address",
            ),
            (self.max_connections == 0, "allows no connections", "raise max-connections"),
            (
                self.handshake_timeout.is_zero(),
                "allows no time for a handshake",
                "raise handshake-timeout",
            ),
        ];
        match checks.into_iter().find(|(applies, ..)| *applies) {
            Some((_, message, fix)) => {
                Err(invalid(format!("the proxy on {}", self.listen), message, fix))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let single = [
            &mut self.cert,
            &mut self.key,
            &mut self.upstream_cert,
            &mut self.upstream_key,
            &mut self.password_file,
        ];
        single
            .into_iter()
            .flatten()
            .chain(&mut self.client_ca)
            .chain(&mut self.upstream_ca)
            .chain(&mut self.crl)
    }

    pub(super) fn server(&self) -> Option<ServerTlsBuilder> {
        let cert = self.cert.as_ref()?;
        let mut builder = ServerTls::builder().identity(cert, self.key.as_ref().unwrap_or(cert));
        builder = self.client_ca.iter().fold(builder, ServerTlsBuilder::client_roots);
        builder = self
            .crl
            .iter()
            .filter(|_| !self.client_ca.is_empty())
            .fold(builder, ServerTlsBuilder::crls);
        builder = self
            .allow_name
            .iter()
            .map(AltName::to_string)
            .fold(builder, ServerTlsBuilder::allow_name);
        builder = self.password_file.iter().fold(builder, ServerTlsBuilder::password_file);
        Some(builder.alpn(&self.alpn).handshake_timeout(self.handshake_timeout))
    }

    pub(super) fn client(&self) -> Option<ClientTlsBuilder> {
        let mut builder = self.originates().then(ClientTls::builder)?;
        if self.upstream_system_ca || self.upstream_ca.is_empty() {
            builder = builder.system_roots();
        }
        if let Some(cert) = &self.upstream_cert {
            builder = builder.identity(cert, self.upstream_key.as_ref().unwrap_or(cert));
        }
        builder = self.upstream_ca.iter().fold(builder, ClientTlsBuilder::roots);
        builder = self.crl.iter().fold(builder, ClientTlsBuilder::crls);
        builder = self.upstream_name.iter().fold(builder, ClientTlsBuilder::server_name);
        builder = self.password_file.iter().fold(builder, ClientTlsBuilder::password_file);
        Some(builder.handshake_timeout(self.handshake_timeout))
    }

    pub(super) fn describe(&self) -> String {
        let side = |tls: bool, mutual: bool| match (tls, mutual) {
            (false, _) => "plain TCP",
            (true, false) => "TLS",
            (true, true) => "mTLS",
        };
        let inbound = side(self.cert.is_some(), !self.client_ca.is_empty());
        format!(
            "{inbound} in, {} out to {}",
            side(self.originates(), self.upstream_cert.is_some()),
            self.upstream
        )
    }

    fn originates(&self) -> bool {
        self.upstream_system_ca
            || !self.upstream_ca.is_empty()
            || self.upstream_cert.is_some()
            || self.upstream_name.is_some()
    }
}

fn handshake_timeout() -> Duration {
    HANDSHAKE_TIMEOUT
}

fn drain_timeout() -> Duration {
    DRAIN_TIMEOUT
}

fn max_connections() -> usize {
    MAX_CONNECTIONS
}

fn some_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    duration::deserialize(deserializer).map(Some)
}
