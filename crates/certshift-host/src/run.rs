//! `certshift run`: a CA, its certificates and their consumers on one machine.

mod certificate_folder;
mod config;
mod consumers;
mod disk_state;
mod on_change;
mod reconciler;
mod report;
mod request_files;
mod rotate;
mod state_file;
mod writer;

use std::sync::Arc;

use certshift_core::Problem;
use certshift_runtime::Shutdown;
use certshift_runtime::admin::{AdminServer, AdminSource};
use tokio::task::JoinSet;

pub use self::config::Config;
use self::reconciler::Driver;
pub use self::report::Report;
pub use self::rotate::{Rotation, preview, status};
use self::writer::Writer;
use crate::proxy::Proxy;

/// Runs until it is told to stop.
pub async fn run(config: Config) -> Result<(), Problem> {
    let shutdown = Shutdown::on_signals()?;
    // All that can be wrong with the call is found before anything is written.
    let writer = Writer::claim(&config)?;
    config.check_proxy_files()?;
    let admin = AdminServer::bind(config.admin.as_ref()).await?;
    let mut listeners = Vec::new();
    for proxy in &config.proxies {
        listeners.push(proxy.listen.listen().await?);
    }

    let mut driver = Driver::start(config.clone(), writer)?;
    let mut parts: Vec<Arc<dyn AdminSource>> = vec![driver.part()];
    let mut proxies = JoinSet::new();
    for (settings, listener) in config.proxies.into_iter().zip(listeners) {
        let proxy = Proxy::load(settings).await?;
        driver.add_proxy(&proxy);
        parts.push(proxy.part());
        proxies.spawn(proxy.serve(listener, shutdown.clone()));
    }
    admin.serve(parts);

    // Leaves go on being renewed while the proxies drain.
    tokio::select! {
        never = driver.run() => match never {},
        () = async {
            shutdown.requested().await;
            proxies.join_all().await;
        } => tracing::info!("stopped"),
    }
    Ok(())
}
