//! One running proxy: admitting clients, connecting each to the upstream, and draining.

use std::io;
use std::sync::Arc;

use certshift_core::{Problem, text};
use certshift_runtime::admin::AdminSource;
use certshift_runtime::{Endpoint, Heartbeat, Shutdown, explain};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::listener::{ClientConnection, Listener};
use super::relay::relay;
use super::settings::ProxySettings;
use super::sockets::{raise_open_file_limit, set_socket_options};
use super::stats::{ConnectionFailure, ProxyStats};
use super::tls::ProxyTls;
use crate::OnUnusableFiles;

pub(crate) struct Proxy {
    pub(crate) settings: ProxySettings,
    pub(crate) tls: ProxyTls,
    pub(super) stats: Arc<ProxyStats>,
}

impl Proxy {
    pub(crate) async fn load(settings: ProxySettings) -> Result<Self, Problem> {
        let tls = ProxyTls::load(&settings, OnUnusableFiles::Fail).await?;
        Ok(Self { tls, stats: ProxyStats::new(&settings), settings })
    }

    pub(crate) fn admin_source(&self) -> Arc<dyn AdminSource> {
        self.stats.clone()
    }

    /// Serves until the shutdown, and then lets open connections finish.
    pub(crate) async fn serve(self, tcp: TcpListener, shutdown: Shutdown) {
        raise_open_file_limit(self.settings.max_connections);
        let address =
            tcp.local_addr().map_or_else(|_| self.settings.listen.clone(), Endpoint::from);
        tracing::info!("proxy on {address}: {}", self.settings.describe());
        let mut listener = Listener::new(tcp, self.tls.server.as_ref(), self.stats.clone());
        self.stats.set_listening(Some(address));

        let proxy = Arc::new(self);
        let mut connections = JoinSet::new();
        let accept_until_shutdown = async {
            loop {
                tokio::select! {
                    biased;
                    () = shutdown.requested() => break,
                    Some(_) = connections.join_next() => {}
                    client = listener.accept() => proxy.admit(client, &mut connections),
                }
            }
        };
        let name = format!("the proxy on {}", proxy.settings.listen);
        Heartbeat::start(name).during(accept_until_shutdown).await;

        proxy.stats.set_listening(None);
        for client in listener.close().await {
            proxy.admit(ClientConnection::Tls(Box::new(client)), &mut connections);
        }
        if !connections.is_empty() {
            tracing::info!("draining {}", text::count(connections.len(), "connection"));
        }
        tokio::select! {
            () = async { while connections.join_next().await.is_some() {} } => return,
            () = tokio::time::sleep(proxy.settings.drain_timeout) => {}
            () = shutdown.forced() => {}
        }
        tracing::warn!(
            "closing {} that did not finish",
            text::count(connections.len(), "connection")
        );
    }

    /// Forwards `client` in a task of its own, or closes it if the connection limit is reached.
    fn admit(self: &Arc<Self>, client: ClientConnection, connections: &mut JoinSet<()>) {
        let Some(open) = self.stats.try_open(self.settings.max_connections) else {
            let limit = self.settings.max_connections;
            return self.stats.record_failure(ConnectionFailure::Limit, || {
                format!("refused a client: {limit} connections are open, which is the limit")
            });
        };
        let proxy = self.clone();
        connections.spawn(async move {
            match client {
                ClientConnection::Plain(stream) => {
                    proxy.forward(stream, proxy.settings.alpn.clone()).await
                }
                ClientConnection::Tls(mut stream) => {
                    set_socket_options(stream.get_ref());
                    if stream.is_resumed() {
                        proxy.stats.count_resumed();
                    }
                    if let Some(grace) = proxy.settings.close_untrusted {
                        stream.close_when_untrusted(grace);
                    }
                    // The upstream is offered only the protocol that the client negotiated.
                    let agreed = stream
                        .alpn_protocol()
                        .map(|name| String::from_utf8_lossy(name).into_owned());
                    proxy.forward(stream, agreed.into_iter().collect()).await;
                }
            }
            drop(open);
        });
    }

    async fn forward(&self, client: impl AsyncRead + AsyncWrite + Unpin, alpn: Vec<String>) {
        if let Err(error) = self.try_forward(client, alpn).await {
            let cause = || explain::connection_error(&error);
            self.stats.record_failure(ConnectionFailure::Upstream, || {
                format!("upstream {} failed: {}", self.settings.upstream, cause())
            });
        }
    }

    async fn try_forward(
        &self,
        client: impl AsyncRead + AsyncWrite + Unpin,
        alpn: Vec<String>,
    ) -> io::Result<()> {
        let ProxySettings { upstream, handshake_timeout, close_untrusted, .. } = &self.settings;
        let Some(tls) = &self.tls.client else {
            let connecting = TcpStream::connect((upstream.host.as_str(), upstream.port));
            let tcp = tokio::time::timeout(*handshake_timeout, connecting).await??;
            set_socket_options(&tcp);
            return relay(client, tcp).await;
        };
        // The future is boxed, so that a connection to a plain upstream does not pay for the memory
        // of the TLS state.
        Box::pin(async {
            let mut stream = tls.with_alpn(alpn).connect(&upstream.to_string()).await?;
            set_socket_options(stream.get_ref());
            if let Some(grace) = close_untrusted {
                stream.close_when_untrusted(*grace);
            }
            relay(client, stream).await
        })
        .await
    }
}
