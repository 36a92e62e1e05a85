//! The verified identity and the address of a connection's other end.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use rustls::pki_types::CertificateDer;

use crate::CertificateInfo;

/// The other end of a connection, as its handshake proved it.
///
/// An axum handler takes it as `ConnectInfo<Peer>`, and a hyper service finds it among the
/// request's extensions.
#[derive(Clone, Debug)]
pub struct Peer(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    address: Option<SocketAddr>,
    chain: Vec<CertificateDer<'static>>,
    /// The leaf is parsed on first use.
    leaf: OnceLock<Option<CertificateInfo>>,
}

impl Peer {
    /// The peer's verified certificate. It is `None` for a client if the server asks for no
    /// certificate.
    pub fn certificate(&self) -> Option<&CertificateInfo> {
        self.0.leaf.get_or_init(|| CertificateInfo::from_der(self.0.chain.first()?)).as_ref()
    }

    /// The peer's address. It is `None` if certshift did not open the underlying stream.
    pub fn address(&self) -> Option<SocketAddr> {
        self.0.address
    }

    pub(crate) fn new(
        address: Option<SocketAddr>,
        chain: Option<&[CertificateDer<'static>]>,
    ) -> Self {
        Self(Arc::new(Inner {
            address,
            chain: chain.unwrap_or_default().to_vec(),
            leaf: OnceLock::new(),
        }))
    }

    pub(crate) fn chain(&self) -> &[CertificateDer<'static>] {
        &self.0.chain
    }
}
