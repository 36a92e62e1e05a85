//! Accepting a proxy's clients, with or without TLS.

use std::sync::Arc;
use std::time::Duration;

use certshift::{Kind, Status};
use certshift::{ServerStream, ServerTls, TlsListener};
use certshift_core::{Certificate, KeyAlgorithm};
use certshift_runtime::explain;
use rustls::PeerIncompatible;
use tokio::net::{TcpListener, TcpStream};

use super::sockets::set_socket_options;
use super::stats::{ConnectionFailure, ProxyStats};

pub(super) enum Listener {
    Plain(TcpListener),
    Tls(TlsListener),
}

pub(super) enum ClientConnection {
    Plain(TcpStream),
    Tls(Box<ServerStream>),
}

impl Listener {
    /// Failed TLS handshakes are counted in `stats`.
    pub(super) fn new(tcp: TcpListener, tls: Option<&ServerTls>, stats: Arc<ProxyStats>) -> Self {
        let Some(tls) = tls else { return Self::Plain(tcp) };
        let own = tls.clone();
        Self::Tls(tls.listen_on(tcp).on_handshake_error(move |client, error| {
            if !explain::is_hang_up(error) && !is_key_type_probe(error, &own) {
                let cause = || explain::connection_error(error);
                stats.record_failure(ConnectionFailure::Handshake, || {
                    format!("refused client {client}: {}", cause())
                });
            }
        }))
    }

    pub(super) async fn accept(&mut self) -> ClientConnection {
        match self {
            Self::Tls(listener) => ClientConnection::Tls(Box::new(listener.accept().await)),
            Self::Plain(listener) => loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        set_socket_options(&stream);
                        return ClientConnection::Plain(stream);
                    }
                    // The process is most likely out of file descriptors, which ends when
                    // connections close.
                    Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
                }
            },
        }
    }

    /// Stops listening, and returns the TLS clients that had already connected.
    pub(super) async fn close(self) -> Vec<ServerStream> {
        match self {
            Self::Tls(listener) => listener.close().await,
            Self::Plain(_) => Vec::new(),
        }
    }
}

/// Whether the client only asked if the server has another type of key, as `check` does. Every real
/// TLS 1.3 client accepts RSA, P-256 and P-384.
fn is_key_type_probe(error: &std::io::Error, tls: &ServerTls) -> bool {
    use KeyAlgorithm::{P256, P384, Rsa};
    let wants_other_key =
        explain::as_tls_error(error) == Some(&PeerIncompatible::NoSignatureSchemesInCommon.into());
    let has_common_key = |set: &Status| {
        let leaf = set.certificates().first().and_then(|leaf| Certificate::from_der(leaf.der()));
        leaf.is_some_and(|leaf| matches!(leaf.key_algorithm(), Rsa { .. } | P256 | P384))
    };
    wants_other_key
        && tls.status().iter().filter(|set| set.kind() == Kind::Identity).all(has_common_key)
}
