//! Using a `TlsListener` with `axum::serve`.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use axum::extract::ConnectInfo;
use axum::extract::connect_info::Connected;
use axum::serve::{IncomingStream, Listener};

use crate::{Peer, ServerStream, TlsListener};

/// Lets `axum::serve` use the listener. axum cannot end a single connection gracefully, so a client
/// that is no longer trusted is served for the [`grace`](crate::ServerTlsBuilder::grace) time and
/// then cut off. [`TlsListener::serve`] ends such a connection gracefully.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let _files = testkit::enter_example_folder();
/// let tls = certshift::ServerTls::builder().identity("certs/tls.crt", "certs/tls.key").watch()?;
/// let app = axum::Router::new().into_make_service_with_connect_info::<certshift::Peer>();
/// axum::serve(tls.listen("127.0.0.1:0").await?, app).with_graceful_shutdown(async {}).await?;
/// # Ok(()) }
/// ```
impl Listener for TlsListener {
    type Io = ServerStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (ServerStream, SocketAddr) {
        let mut stream = Self::accept(self).await;
        stream.close_when_untrusted(self.tls.grace);
        let address = stream.peer().address().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
        (stream, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Self::local_addr(self)
    }
}

impl Connected<IncomingStream<'_, TlsListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, TlsListener>) -> Self {
        stream.io().peer().clone()
    }
}

pub(super) fn add_connect_info(extensions: &mut http::Extensions, peer: &Peer) {
    extensions.insert(ConnectInfo(peer.clone()));
    if let Some(address) = peer.address() {
        extensions.insert(ConnectInfo(address));
    }
}
