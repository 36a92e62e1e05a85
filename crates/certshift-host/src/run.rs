//! `certshift run`: a CA, its certificates and their consumers on one machine.

mod admin;
mod certificate_folder;
mod config;
mod config_file;
mod consumers;
mod disk_state;
mod dry_run;
mod on_change;
mod reconciler;
mod report;
mod request_files;
mod rotate;
mod state_dir;
mod state_file;
mod status;
mod writer;

use std::sync::Arc;

use certshift_core::Problem;
use certshift_runtime::Shutdown;
use certshift_runtime::admin::{AdminServer, AdminSource};
use tokio::task::JoinSet;

pub use self::config::Config;
pub use self::dry_run::dry_run;
use self::reconciler::Reconciler;
pub use self::report::{Pending, RunReport};
pub use self::rotate::RotateRequest;
pub use self::status::status;
use self::writer::Writer;
use crate::proxy::Proxy;

/// Runs the reconciler and the proxies until SIGTERM or SIGINT.
pub async fn run(config: Config) -> Result<(), Problem> {
    let shutdown = Shutdown::on_signals()?;
    // Everything that the user can get wrong is checked before anything is written.
    let writer = Writer::claim(&config)?;
    config.check_proxy_files()?;
    let admin = AdminServer::bind(config.admin.as_ref()).await?;
    let mut listeners = Vec::new();
    for proxy in &config.proxies {
        listeners.push(proxy.listen.listen().await?);
    }

    let mut reconciler = Reconciler::start(config.clone(), writer)?;
    let mut admin_sources: Vec<Arc<dyn AdminSource>> = vec![reconciler.admin_source()];
    let mut proxies = JoinSet::new();
    for (settings, listener) in config.proxies.into_iter().zip(listeners) {
        let proxy = Proxy::load(settings).await?;
        reconciler.add_proxy(&proxy);
        admin_sources.push(proxy.admin_source());
        proxies.spawn(proxy.serve(listener, shutdown.clone()));
    }
    admin.serve(admin_sources);

    // The reconciler keeps renewing leaves while the proxies drain.
    tokio::select! {
        never = reconciler.run() => match never {},
        () = async {
            shutdown.requested().await;
            proxies.join_all().await;
        } => tracing::info!("stopped"),
    }
    Ok(())
}
