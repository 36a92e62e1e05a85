//! Tells the watches of kinds that are not installed whether asking for them again could succeed.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use certshift_files::lock;
use tokio::sync::watch;

use super::health::WatchHealth;

/// Every API server serves a new kind within this time of its CRD's last change.
const SETTLE_TIME: Duration = Duration::from_secs(10);

/// The health of the watch of CRDs, if there is one, and when it last saw a change.
#[derive(Clone, Default)]
pub(super) struct DefinitionChanges(Arc<Mutex<Option<LastChange>>>);

struct LastChange {
    at: Instant,
    health: watch::Receiver<WatchHealth>,
}

impl DefinitionChanges {
    pub(super) fn note(&self, health: watch::Receiver<WatchHealth>) {
        *lock(&self.0) = Some(LastChange { at: Instant::now(), health });
    }

    /// Whether it is known that no CRD has changed lately.
    pub(super) fn are_settled(&self) -> bool {
        lock(&self.0).as_ref().is_some_and(|LastChange { at, health }| {
            *health.borrow() == WatchHealth::Synced && at.elapsed() > SETTLE_TIME
        })
    }
}
