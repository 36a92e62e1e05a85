//! Listeners and streams on tokio.

mod connect;
mod distrust;
mod held_ticket;
mod listener;
mod peer;
mod server_handshake;
mod stream;

pub use listener::TlsListener;
pub use peer::Peer;
pub use stream::{ClientStream, ServerStream};

use std::io;
use std::time::Duration;

/// Runs `work` for at most `limit`. After that, returns a `TimedOut` error that names `what`.
async fn with_timeout<T>(
    limit: Duration,
    what: &str,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        let message =
            format!("{what} took longer than {}", certshift_core::duration::format(limit));
        Err(io::Error::new(io::ErrorKind::TimedOut, message))
    })
}
