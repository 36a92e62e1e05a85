//! What all the clones of a client share.

use std::time::Duration;

use certshift_core::{AltName, Problem};
use rustls::pki_types::ServerName;

use crate::TlsVersion;
use crate::error::invalid;
use crate::sources::Sources;

/// A client's live files and settings, apart from its ALPN protocols.
#[allow(dead_code, reason = "each adapter, behind its feature, reads some of the fields")]
pub(crate) struct ClientShared {
    pub(crate) sources: Sources,
    pub(crate) server_name: Option<RequiredName>,
    pub(super) min_version: TlsVersion,
    pub(super) resumes_sessions: bool,
    pub(crate) handshake_timeout: Duration,
    pub(crate) grace: Duration,
    pub(super) jitter: Duration,
}

/// The name that every server must have, whichever host is dialled.
pub(crate) enum RequiredName {
    Host(ServerName<'static>),
    Uri(String),
}

impl RequiredName {
    pub(super) fn parse(name: &str) -> Result<Self, Problem> {
        if let Ok(AltName::Uri(uri)) = name.parse() {
            return Ok(Self::Uri(uri));
        }
        name.to_owned().try_into().map(Self::Host).map_err(|_| {
            let message = "is not a DNS name, an IP address or a URI";
            invalid(format!("the server name {name:?}"), message, "give a host without its port")
        })
    }
}
