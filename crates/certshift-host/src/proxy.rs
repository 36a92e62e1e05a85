//! `certshift proxy`: terminates or originates TLS for any TCP program, and reloads its files.

mod listener;
mod relay;
mod server;
mod settings;
mod sockets;
mod stats;
mod tls;

use certshift_core::Problem;
use certshift_runtime::admin::AdminServer;
use certshift_runtime::{Endpoint, Shutdown};
use tokio::task::JoinSet;

pub(crate) use self::server::Proxy;
pub use self::settings::ProxySettings;
use self::stats::ProxyStats;
pub(crate) use self::tls::ProxyTls;
use crate::OnUnusableFiles;

/// Runs one proxy until SIGTERM or SIGINT.
pub async fn run(
    settings: ProxySettings,
    admin: Option<&Endpoint>,
    on_unusable: OnUnusableFiles,
) -> Result<(), Problem> {
    settings.check()?;
    let shutdown = Shutdown::on_signals()?;
    let admin = AdminServer::bind(admin).await?;
    let stats = ProxyStats::new(&settings);
    admin.serve(vec![stats.clone()]);
    let tls = tokio::select! {
        tls = ProxyTls::load(&settings, on_unusable) => tls?,
        () = shutdown.requested() => return Ok(()),
    };
    let listener = settings.listen.listen().await?;
    // On a worker thread, accepting and relaying need not wake each other across threads.
    let mut serving = JoinSet::new();
    serving.spawn(Proxy { settings, tls, stats }.serve(listener, shutdown));
    serving.join_all().await;
    Ok(())
}
