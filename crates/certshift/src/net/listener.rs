//! A listener that accepts TLS connections.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use tokio::net::{TcpListener, TcpSocket, TcpStream, ToSocketAddrs};
use tokio::task::{AbortHandle, JoinSet};

use super::ServerStream;
use crate::ServerTls;

/// Beyond this many handshakes in progress the oldest is dropped, so that stalled ones cannot block
/// new clients.
const MAX_HANDSHAKES: usize = 4096;
const BACKLOG: u32 = 4096;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(20);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

type OnError = Arc<dyn Fn(SocketAddr, &io::Error) + Send + Sync>;

/// Accepts TLS connections. Each handshake runs in a task of its own.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let _files = testkit::enter_example_folder();
/// use tokio::io::AsyncWriteExt;
///
/// let tls = certshift::ServerTls::builder().identity("certs/tls.crt", "certs/tls.key").watch()?;
/// let mut listener = tls.listen("127.0.0.1:0").await?;
/// tokio::spawn(async move {
///     loop {
///         let mut stream = listener.accept().await;
///         tokio::spawn(async move { stream.write_all(b"hello\n").await });
///     }
/// });
/// # Ok(()) }
/// ```
pub struct TlsListener {
    tcp: TcpListener,
    pub(crate) tls: ServerTls,
    on_error: OnError,
    handshakes: JoinSet<(u64, Option<Box<ServerStream>>)>,
    in_progress: BTreeMap<u64, AbortHandle>,
    accepted: u64,
}

impl ServerTls {
    /// Binds `address` and accepts TLS connections on it.
    pub async fn listen(&self, address: impl ToSocketAddrs) -> io::Result<TlsListener> {
        let mut result =
            Err(io::Error::new(io::ErrorKind::InvalidInput, "the address resolves to nothing"));
        for address in tokio::net::lookup_host(address).await? {
            result = result.or_else(|_| {
                let socket =
                    if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
                socket.set_reuseaddr(true)?;
                socket.bind(address)?;
                socket.listen(BACKLOG)
            });
        }
        Ok(self.listen_on(result?))
    }

    /// Accepts TLS connections on a socket of your own.
    pub fn listen_on(&self, tcp: TcpListener) -> TlsListener {
        TlsListener {
            tcp,
            tls: self.clone(),
            on_error: Arc::new(|peer, error| tracing::debug!(%peer, "handshake failed: {error}")),
            handshakes: JoinSet::new(),
            in_progress: BTreeMap::new(),
            accepted: 0,
        }
    }
}

impl TlsListener {
    /// Returns the next connection whose handshake succeeded. This method is cancel safe, and
    /// retries after errors such as running out of file descriptors.
    pub async fn accept(&mut self) -> ServerStream {
        loop {
            tokio::select! {
                biased;
                Some(finished) = self.handshakes.join_next() => {
                    let Ok((number, stream)) = finished else { continue };
                    self.in_progress.remove(&number);
                    if let Some(stream) = stream {
                        return *stream;
                    }
                }
                accepted = self.tcp.accept() => match accepted {
                    Ok((stream, address)) => self.begin(stream, address),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        tracing::debug!("accepting a connection failed: {error}");
                        self.drop_oldest();
                        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    }
                },
            }
        }
    }

    /// The address that this listener is bound to.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }

    /// Calls `report` for each handshake that fails. By default they are logged at debug level.
    #[must_use]
    pub fn on_handshake_error(
        mut self,
        report: impl Fn(SocketAddr, &io::Error) + Send + Sync + 'static,
    ) -> Self {
        self.on_error = Arc::new(report);
        self
    }

    /// Stops listening, and returns the connections that had already come in and that finish
    /// their handshake within a second.
    pub async fn close(mut self) -> Vec<ServerStream> {
        for _ in 0..BACKLOG {
            let Ok(Ok((stream, address))) =
                tokio::time::timeout(Duration::ZERO, self.tcp.accept()).await
            else {
                break;
            };
            self.begin(stream, address);
        }
        drop(self.tcp);
        let mut streams = Vec::new();
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, async {
            while let Some(finished) = self.handshakes.join_next().await {
                streams.extend(finished.ok().and_then(|(_, stream)| Some(*stream?)));
            }
        })
        .await;
        streams
    }

    fn begin(&mut self, stream: TcpStream, address: SocketAddr) {
        if self.in_progress.len() >= MAX_HANDSHAKES {
            self.drop_oldest();
        }
        self.accepted += 1;
        let (number, tls, on_error) = (self.accepted, self.tls.clone(), self.on_error.clone());
        let handshake = self.handshakes.spawn(async move {
            // This fails only on a connection that is gone, which the handshake then reports.
            let _ = stream.set_nodelay(true);
            let result = tls.accept_from(stream, Some(address)).await;
            (number, result.inspect_err(|error| on_error(address, error)).ok().map(Box::new))
        });
        self.in_progress.insert(number, handshake);
    }

    fn drop_oldest(&mut self) {
        if let Some((_, oldest)) = self.in_progress.pop_first() {
            oldest.abort();
        }
    }
}

impl fmt::Debug for TlsListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsListener")
            .field("address", &self.tcp.local_addr().ok())
            .finish_non_exhaustive()
    }
}
