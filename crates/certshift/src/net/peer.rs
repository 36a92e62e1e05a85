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
    server_name: Option<String>,
    der_chain: Vec<CertificateDer<'static>>,
    /// The chain is parsed on first use.
    chain: OnceLock<Vec<CertificateInfo>>,
}

impl Peer {
    /// The peer's verified certificate. It is `None` for a client that was asked for no
    /// certificate, or that presented none where they are optional.
    pub fn certificate(&self) -> Option<&CertificateInfo> {
        self.chain().first()
    }

    /// The certificates that the peer presented, leaf first. A path from the leaf to a trusted CA
    /// was verified, but a peer may add certificates that are not on it. So grant nothing merely
    /// because a CA appears here.
    pub fn chain(&self) -> &[CertificateInfo] {
        self.0.chain.get_or_init(|| {
            self.0.der_chain.iter().map_while(|der| CertificateInfo::from_der(der)).collect()
        })
    }

    /// The server name (SNI) that the client of this connection sent, in lower case. It is `None`
    /// if the client dialled an IP address. A client may send any name, so it proves nothing.
    pub fn server_name(&self) -> Option<&str> {
        self.0.server_name.as_deref()
    }

    /// The peer's address. It is `None` if certshift did not open the underlying stream.
    pub fn address(&self) -> Option<SocketAddr> {
        self.0.address
    }

    pub(crate) fn new(
        address: Option<SocketAddr>,
        server_name: Option<String>,
        chain: Option<&[CertificateDer<'static>]>,
    ) -> Self {
        let der_chain = chain.unwrap_or_default().to_vec();
        Self(Arc::new(Inner { address, server_name, der_chain, chain: OnceLock::new() }))
    }

    pub(crate) fn der_chain(&self) -> &[CertificateDer<'static>] {
        &self.0.der_chain
    }
}
