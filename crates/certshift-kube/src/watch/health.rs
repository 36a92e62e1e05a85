//! Whether a watch is up to date.

use std::time::Instant;

use certshift_core::Problem;
use tokio::sync::watch;

use crate::Kind;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WatchHealth {
    /// The first list has not finished.
    Starting,
    Synced,
    /// The kind's CRD is not installed.
    Absent,
    Failing {
        since: Instant,
        problem: Problem,
    },
}

/// Shows the health of a cache's watch, without keeping the cache alive.
#[derive(Clone)]
pub struct WatchMonitor {
    pub kind: Kind,
    pub(super) health: watch::Receiver<WatchHealth>,
}

impl WatchMonitor {
    pub fn health(&self) -> WatchHealth {
        self.health.borrow().clone()
    }

    /// Waits for the first list, and fails while the cache may be out of date.
    pub async fn require_synced(&self) -> Result<(), Problem> {
        let _ = self.health.clone().wait_for(|health| *health != WatchHealth::Starting).await;
        match self.health() {
            WatchHealth::Failing { problem, .. } => Err(problem),
            _ => Ok(()),
        }
    }
}
