//! `certshift watch`: tells a program to reload after each valid change to its files.

mod action;
mod delivery;
mod files;
mod guard;
mod post;
mod settings;
mod supervisor;

use certshift_core::Problem;
use certshift_files::{Live, Timing};
use certshift_runtime::admin::AdminServer;
use certshift_runtime::{Endpoint, Heartbeat, Shutdown};

use self::action::ReloadAction;
use self::delivery::Delivery;
pub use self::guard::run_if_guard;
pub use self::settings::WatchSettings;
use self::supervisor::Supervisor;
use crate::OnUnusableFiles;

/// Runs until SIGTERM or SIGINT, or until the supervised program exits. Returns the exit status for
/// this process.
pub async fn run(
    settings: WatchSettings,
    admin: Option<&Endpoint>,
    on_unusable: OnUnusableFiles,
) -> Result<u8, Problem> {
    let files = settings.files()?;
    let shutdown = Shutdown::on_signals()?;
    let delivery = Delivery::new(settings.verify.clone());
    AdminServer::bind(admin).await?.serve(vec![delivery.clone()]);

    let start = move || Live::start(files.clone(), Timing::default());
    let live = match on_unusable {
        OnUnusableFiles::Fail => start()?,
        OnUnusableFiles::Wait => tokio::select! {
            live = certshift_files::when_ready(start) => live?,
            () = shutdown.requested() => return Ok(0),
        },
    };

    let heartbeat = Heartbeat::start("the main loop");
    if settings.program.is_empty() {
        let action = ReloadAction::from_settings(&settings)?;
        tokio::select! {
            never = heartbeat.during(delivery.run(&live, &action)) => match never {},
            () = shutdown.requested() => Ok(0),
        }
    } else {
        let (supervisor, child) = Supervisor::start(&settings)?;
        let action = ReloadAction::Child(child);
        tokio::select! {
            never = heartbeat.during(delivery.run(&live, &action)) => match never {},
            status = supervisor.run() => status,
        }
    }
}
