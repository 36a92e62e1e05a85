//! What all the clones of a client share.

use std::time::Duration;

use rustls::pki_types::ServerName;

use crate::sources::Sources;

/// A client's live files and settings, apart from its ALPN protocols.
#[allow(dead_code, reason = "each adapter, behind its feature, reads some of the fields")]
pub(crate) struct ClientShared {
    pub(crate) sources: Sources,
    pub(crate) server_name: Option<ServerName<'static>>,
    pub(crate) handshake_timeout: Duration,
    pub(crate) grace: Duration,
    pub(super) jitter: Duration,
}
