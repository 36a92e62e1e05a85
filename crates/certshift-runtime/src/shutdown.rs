//! Graceful shutdown on SIGTERM and SIGINT.

use certshift_core::{Code, Problem};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// Tells every part of a long-running command that SIGTERM or SIGINT came.
#[derive(Clone, Debug)]
pub struct Shutdown(watch::Receiver<u32>);

impl Shutdown {
    pub fn on_signals() -> Result<Self, Problem> {
        let listen = |kind| {
            let fix = "raise this process's limit on open files";
            signal(kind).map_err(|error| {
                Problem::new(
                    Code::CannotListen,
                    "signals",
                    format!("cannot be handled: {error}"),
                    fix,
                )
            })
        };
        let (mut terminate, mut interrupt) =
            (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        // People send SIGHUP to ask for a reload. Reloads are automatic, but the signal must not
        // end the process. The handler stays installed after the stream is dropped.
        drop(listen(SignalKind::hangup())?);
        let (count, receiver) = watch::channel(0u32);
        tokio::spawn(async move {
            while tokio::select! { got = terminate.recv() => got, got = interrupt.recv() => got }
                .is_some()
            {
                count.send_modify(|count| *count = count.saturating_add(1));
            }
        });
        Ok(Self(receiver))
    }

    pub fn is_requested(&self) -> bool {
        *self.0.borrow() > 0
    }

    pub async fn requested(&self) {
        self.at_least(1).await;
    }

    /// Completes on the second signal, which means that draining should stop too.
    pub async fn forced(&self) {
        self.at_least(2).await;
    }

    async fn at_least(&self, signals: u32) {
        let _ = self.0.clone().wait_for(|count| *count >= signals).await;
    }
}
