//! The host and port of an API server or a proxy.

use std::fmt;

use http::uri::Authority;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Address {
    /// In lower case. An IPv6 address has no brackets.
    pub(super) host: String,
    pub(super) port: u16,
}

impl Address {
    /// Parses `HOST` or `HOST:PORT`.
    pub(super) fn parse(text: &str, default_port: u16) -> Option<Self> {
        let authority: Authority = text.parse().ok()?;
        // `Authority` takes an invalid port for a missing one.
        let port = match text.strip_prefix(authority.host())? {
            "" | ":" => default_port,
            rest => rest.strip_prefix(':')?.parse().ok()?,
        };
        let host = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        (!host.is_empty()).then_some(Self { host, port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
