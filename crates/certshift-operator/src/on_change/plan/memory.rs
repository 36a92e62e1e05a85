//! What a consumer's task remembers between two reconciles. A fail-over loses it.

use std::time::{Duration, Instant};

use certshift_core::Problem;
use jiff::Timestamp;

use super::debounce::Debouncer;
use crate::delivery::RestartMethod;

/// The operator's two clocks. Neither is ever compared with a time from the API server.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    /// This one is for the window, for deadlines and for stamps.
    pub(crate) wall: Timestamp,
    /// This one is for all waiting.
    pub(crate) monotonic: Instant,
}

#[derive(Clone, Default)]
pub(crate) struct Memory {
    /// Each debouncer holds a hash of the content that waits.
    pub(super) restarts: Debouncer<u64>,
    /// This one is for refreshes and nudges.
    pub(super) updates: Debouncer<u64>,
    pub(crate) has_slot: bool,
    pub(crate) rollout: Option<RunningRollout>,
    /// While someone else's rollout delivers a change: how many older Pods are left, and since when.
    pub(super) awaited_rollout: Option<(usize, Instant)>,
    /// Since when a new consumer has lacked a source.
    pub(super) incomplete_since: Option<Instant>,
    /// What the last restart left wrong. It is reported until the next one.
    pub(crate) last_problem: Option<Problem>,
    /// The same for the last refresh.
    pub(crate) refresh_problem: Option<Problem>,
    /// Whether the API server dropped the field of a nudge. Another one would fail in the same way.
    pub(crate) is_nudge_dropped: bool,
}

/// A restart that certshift has begun.
#[derive(Clone, Copy)]
pub(crate) struct RunningRollout {
    pub(super) method: RestartMethod,
    /// The time in its stamp, unless an earlier leader set that.
    pub(super) stamped: Option<Timestamp>,
    since: Instant,
    /// How long it had run under an earlier leader.
    earlier: Duration,
}

impl Memory {
    /// A rollout that is running keeps its deadline, however often the workload is restarted.
    pub(super) fn begin_rollout(&mut self, method: RestartMethod, time: Timestamp, now: Instant) {
        let (since, earlier) =
            self.rollout.map_or((now, Duration::ZERO), |it| (it.since, it.earlier));
        self.rollout = Some(RunningRollout { method, stamped: Some(time), since, earlier });
    }

    /// Follows a restart that an earlier leader began, `earlier` ago.
    pub(crate) fn resume_rollout(
        &mut self,
        method: RestartMethod,
        earlier: Duration,
        now: Instant,
    ) {
        self.rollout = Some(RunningRollout { method, stamped: None, since: now, earlier });
    }
}

impl RunningRollout {
    pub(crate) fn elapsed(&self, now: Instant) -> Duration {
        self.earlier + now.saturating_duration_since(self.since)
    }
}
