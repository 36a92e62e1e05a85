//! `certshift proxy`: live TLS in front of any TCP program, or behind it.

mod relay;
mod settings;
mod stats;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use certshift::{ClientTls, ServerStream, ServerTls, TlsListener};
use certshift_core::{Problem, text};
use certshift_runtime::Endpoint;
use certshift_runtime::Shutdown;
use certshift_runtime::admin::{AdminServer, AdminSource};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use self::relay::relay;
pub use self::settings::Settings;
use self::stats::{Failure, Stats};

/// Runs one proxy until it is told to stop. With `wait`, its files may come later.
pub async fn run(settings: Settings, admin: Option<&Endpoint>, wait: bool) -> Result<(), Problem> {
    settings.check()?;
    let shutdown = Shutdown::on_signals()?;
    let admin = AdminServer::bind(admin).await?;
    let stats = Stats::new(&settings);
    admin.serve(vec![stats.clone()]);
    let tls = tokio::select! {
        tls = Tls::load(&settings, wait) => tls?,
        () = shutdown.requested() => return Ok(()),
    };
    let listener = settings.listen.listen().await?;
    Proxy { settings, tls, stats }.serve(listener, shutdown).await;
    Ok(())
}

pub(crate) struct Proxy {
    pub(crate) settings: Settings,
    pub(crate) tls: Tls,
    stats: Arc<Stats>,
}

#[derive(Clone)]
pub(crate) struct Tls {
    pub(crate) server: Option<ServerTls>,
    pub(crate) client: Option<ClientTls>,
}

impl Tls {
    async fn load(settings: &Settings, wait: bool) -> Result<Self, Problem> {
        let server = match settings.server() {
            Some(builder) if wait => Some(builder.watch_when_ready().await?),
            builder => builder.map(|builder| builder.watch()).transpose()?,
        };
        let client = match settings.client() {
            Some(builder) if wait => Some(builder.watch_when_ready().await?),
            builder => builder.map(|builder| builder.watch()).transpose()?,
        };
        Ok(Self { server, client })
    }
}

impl Proxy {
    pub(crate) async fn load(settings: Settings) -> Result<Self, Problem> {
        Ok(Self { tls: Tls::load(&settings, false).await?, stats: Stats::new(&settings), settings })
    }

    pub(crate) fn part(&self) -> Arc<dyn AdminSource> {
        self.stats.clone()
    }

    /// Serves until the shutdown, then lets open connections finish.
    pub(crate) async fn serve(self, tcp: TcpListener, shutdown: Shutdown) {
        make_room_for(self.settings.max_connections);
        let address =
            tcp.local_addr().map_or_else(|_| self.settings.listen.clone(), Endpoint::from);
        tracing::info!("proxy on {address}: {}", self.settings.describe());
        let mut listener = Listener::new(tcp, &self);
        self.stats.set_listening(Some(address));

        let proxy = Arc::new(self);
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                () = shutdown.requested() => break,
                Some(_) = connections.join_next() => {}
                client = listener.accept() => proxy.admit(client, &mut connections),
            }
        }

        proxy.stats.set_listening(None);
        for client in listener.close().await {
            proxy.admit(Client::Tls(Box::new(client)), &mut connections);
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

    fn admit(self: &Arc<Self>, client: Client, connections: &mut JoinSet<()>) {
        let Some(open) = self.stats.open(self.settings.max_connections) else {
            let limit = self.settings.max_connections;
            return self.stats.failed(Failure::Limit, || {
                format!("refused a client: {limit} connections are open, which is the limit")
            });
        };
        let proxy = self.clone();
        connections.spawn(async move {
            match client {
                Client::Plain(stream) => proxy.forward(stream, proxy.settings.alpn.clone()).await,
                Client::Tls(mut stream) => {
                    tune(stream.get_ref());
                    if let Some(grace) = proxy.settings.close_untrusted {
                        stream.close_when_untrusted(grace);
                    }
                    // The upstream is offered just what the client and this proxy agreed on.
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
            let cause = || certshift_runtime::explain::connection_error(&error);
            self.stats.failed(Failure::Upstream, || {
                format!("upstream {} failed: {}", self.settings.upstream, cause())
            });
        }
    }

    async fn try_forward(
        &self,
        client: impl AsyncRead + AsyncWrite + Unpin,
        alpn: Vec<String>,
    ) -> io::Result<()> {
        let Settings { upstream, handshake_timeout, close_untrusted, .. } = &self.settings;
        let connecting = TcpStream::connect((upstream.host.as_str(), upstream.port));
        let tcp = tokio::time::timeout(*handshake_timeout, connecting).await??;
        tune(&tcp);
        let Some(tls) = &self.tls.client else { return relay(client, tcp).await };
        // Boxed, so that a connection with a plain upstream does not carry the room for this.
        Box::pin(async {
            let mut stream = tls.with_alpn(alpn).connect_over(&upstream.host, tcp).await?;
            if let Some(grace) = close_untrusted {
                stream.close_when_untrusted(*grace);
            }
            relay(client, stream).await
        })
        .await
    }
}

enum Listener {
    Plain(TcpListener),
    Tls(TlsListener),
}

enum Client {
    Plain(TcpStream),
    Tls(Box<ServerStream>),
}

impl Listener {
    fn new(tcp: TcpListener, proxy: &Proxy) -> Self {
        let Some(tls) = &proxy.tls.server else { return Self::Plain(tcp) };
        let stats = proxy.stats.clone();
        Self::Tls(tls.listen_on(tcp).on_handshake_error(move |client, error| {
            if !certshift_runtime::explain::is_hang_up(error) {
                let cause = || certshift_runtime::explain::connection_error(error);
                stats
                    .failed(Failure::Handshake, || format!("refused client {client}: {}", cause()));
            }
        }))
    }

    async fn accept(&mut self) -> Client {
        match self {
            Self::Tls(listener) => Client::Tls(Box::new(listener.accept().await)),
            Self::Plain(listener) => loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        tune(&stream);
                        return Client::Plain(stream);
                    }
                    // Most likely out of descriptors, which closing connections will cure.
                    Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
                }
            },
        }
    }

    async fn close(self) -> Vec<ServerStream> {
        match self {
            Self::Tls(listener) => listener.close().await,
            Self::Plain(_) => Vec::new(),
        }
    }
}

/// Keep-alives free the slot of a peer that vanished. Failing only means the connection is gone.
fn tune(stream: &TcpStream) {
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(stream)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)));
}

/// Raises the soft limit on descriptors, which is often only 1024, as far as the hard one allows.
fn make_room_for(connections: usize) {
    const HANDSHAKES_AND_FILES: u64 = 8192;
    let wanted = (connections as u64).saturating_mul(2).saturating_add(HANDSHAKES_AND_FILES);
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(wanted.min(hard)), hard);
    }
}
