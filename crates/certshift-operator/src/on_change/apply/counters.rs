//! How often each action has been taken since the start.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::on_change::plan::ActionTaken;

#[derive(Default)]
pub(crate) struct ActionCounters {
    restarts: AtomicU64,
    reloads: AtomicU64,
    nudges: AtomicU64,
    evictions: AtomicU64,
}

impl ActionCounters {
    pub(crate) fn count(&self, action: ActionTaken) {
        self.counter(action).fetch_add(1, Relaxed);
    }

    pub(crate) fn count_eviction(&self) {
        self.evictions.fetch_add(1, Relaxed);
    }

    /// The label of each action, with its count.
    pub(crate) fn all(&self) -> impl Iterator<Item = (&'static str, u64)> {
        ActionTaken::ALL
            .into_iter()
            .map(|action| (action.label(), self.counter(action).load(Relaxed)))
            .chain([("evict", self.evictions.load(Relaxed))])
    }

    fn counter(&self, action: ActionTaken) -> &AtomicU64 {
        match action {
            ActionTaken::Restart => &self.restarts,
            ActionTaken::Reload => &self.reloads,
            ActionTaken::Nudge => &self.nudges,
        }
    }
}
