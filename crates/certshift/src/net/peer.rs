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
    /// Parsed only if someone asks.
    leaf: OnceLock<Option<CertificateInfo>>,
}

impl Peer {
    /// Its verified certificate. `None` for a client of a server that asks for none.
    pub fn certificate(&self) -> Option<&CertificateInfo> {
        self.0.leaf.get_or_init(|| CertificateInfo::from_der(self.0.chain.first()?)).as_ref()
    }

    /// Its address. `None` if the stream beneath was not opened by certshift.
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
