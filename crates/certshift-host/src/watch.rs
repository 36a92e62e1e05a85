//! `certshift watch`: has a program that was not built to reload pick up each valid change.

mod action;
mod delivery;
mod files;
mod settings;
mod supervisor;

use certshift_core::Problem;
use certshift_files::{Live, Timing};
use certshift_runtime::Endpoint;
use certshift_runtime::Shutdown;
use certshift_runtime::admin::AdminServer;

use self::action::Action;
use self::delivery::Delivery;
pub use self::settings::Settings;
use self::supervisor::Supervisor;

/// Runs until it is told to stop or its child ends, and returns the exit status to end with.
pub async fn run(settings: Settings, admin: Option<&Endpoint>, wait: bool) -> Result<u8, Problem> {
    let files = settings.files()?;
    let shutdown = Shutdown::on_signals()?;
    let delivery = Delivery::new(settings.verify.clone());
    AdminServer::bind(admin).await?.serve(vec![delivery.clone()]);

    let start = || Live::start(files.clone(), Timing::default());
    let live = if wait {
        tokio::select! {
            live = certshift_files::when_ready(start) => live?,
            () = shutdown.requested() => return Ok(0),
        }
    } else {
        start()?
    };

    if settings.program.is_empty() {
        let action = Action::of(&settings)?;
        tokio::select! {
            never = delivery.follow(&live, &action) => match never {},
            () = shutdown.requested() => Ok(0),
        }
    } else {
        let (supervisor, child) = Supervisor::start(&settings)?;
        let action = Action::Child(child);
        tokio::select! {
            never = delivery.follow(&live, &action) => match never {},
            status = supervisor.run() => status,
        }
    }
}
