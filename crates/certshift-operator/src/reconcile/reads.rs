//! When a cache may stand in for the API server.

use certshift_core::{Code, Problem};
use certshift_kube::watch::{WatchHealth, WatchMonitor};

/// Caches may be out of date, so everything is read from the API server before a write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadFrom {
    Cache,
    ApiServer,
}

impl ReadFrom {
    pub(crate) fn may_use(self, cache: &WatchMonitor) -> bool {
        self == Self::Cache && cache.health() == WatchHealth::Synced
    }
}

/// Why a cache may lack an object or a change, if it may.
pub(crate) fn gap_of(cache: &WatchMonitor) -> Option<Problem> {
    match cache.health() {
        WatchHealth::Synced | WatchHealth::Absent => None,
        WatchHealth::Failing { problem, .. } => Some(problem),
        WatchHealth::Starting => {
            let (kind, fix) = (cache.kind.all_in(""), "wait, and check that the API server is up");
            Some(Problem::new(Code::Unreachable, kind, "have not been listed yet", fix))
        }
    }
}
