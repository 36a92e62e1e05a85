//! The accept loop that the HTTP and gRPC servers share.

use std::pin::{Pin, pin};

use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::{ServerStream, TlsListener};

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Completes when a connection should take no more requests and end after those in flight.
pub(super) type Retire = Pin<Box<dyn Future<Output = ()> + Send>>;

pub(super) async fn serve_connections<F>(
    mut listener: TlsListener,
    alpn: &[&str],
    shutdown: impl Future<Output = ()>,
    mut serve: impl FnMut(ServerStream, Retire) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    listener.tls = listener.tls.with_default_alpn(alpn);
    let grace = listener.tls.grace;
    let (stop, stopping) = watch::channel(());
    let mut connections = JoinSet::new();
    let mut shutdown = pin!(shutdown);
    loop {
        tokio::select! {
            mut stream = listener.accept() => {
                let retire = Box::pin(stream.retire(&stopping, grace));
                connections.spawn(serve(stream, retire));
            }
            Some(_) = connections.join_next() => {}
            () = &mut shutdown => break,
        }
    }
    drop((listener, stop));
    let _ = tokio::time::timeout(grace, async { while connections.join_next().await.is_some() {} })
        .await;
}
