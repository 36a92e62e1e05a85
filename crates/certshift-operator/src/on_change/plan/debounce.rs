//! When to act on a change: once it has settled, and ever more slowly while it keeps changing.

use std::time::{Duration, Instant};

use crate::delivery::RequiredAction;

/// This many actions in a row are not slowed down.
const ACTIONS_BEFORE_BACKOFF: u32 = 3;
/// Content that never stops changing is acted on after this many times the quiet time.
const MAX_QUIET_TIMES: u32 = 6;

#[derive(Clone)]
pub(crate) struct Debouncer<T> {
    pending: Option<PendingChange<T>>,
    last_action: Option<Instant>,
    /// How many actions have followed each other without a long break.
    streak: u32,
}

/// Content that has not been acted on yet.
#[derive(Clone)]
struct PendingChange<T> {
    content: T,
    first_seen: Instant,
    last_changed: Instant,
    /// Whether it has become due, and waits for something else.
    was_due: bool,
}

impl<T: Clone + PartialEq> Debouncer<T> {
    /// How much longer `content` has to wait. It must have stayed the same for `quiet`. Without an
    /// action in `slowed_as`, earlier actions do not slow it down.
    pub(crate) fn time_left(
        &mut self,
        content: &T,
        slowed_as: Option<RequiredAction>,
        quiet: Duration,
        now: Instant,
    ) -> Duration {
        let new = || PendingChange {
            content: content.clone(),
            first_seen: now,
            last_changed: now,
            was_due: false,
        };
        // New content gets a wait of its own, however long the old has waited for a window or a slot.
        self.pending.take_if(|pending| pending.was_due && pending.content != *content);
        let pending = self.pending.get_or_insert_with(new);
        if pending.content != *content {
            (pending.content, pending.last_changed) = (content.clone(), now);
        }
        let settled =
            (pending.last_changed + quiet).min(pending.first_seen + quiet * MAX_QUIET_TIMES);

        let Some(required_action) = slowed_as else {
            pending.was_due = settled <= now;
            return settled.saturating_duration_since(now);
        };
        let max_gap = Duration::from_secs(match required_action {
            RequiredAction::Restart | RequiredAction::Evict => 600,
            RequiredAction::Nudge => 60,
            RequiredAction::Refresh | RequiredAction::CannotUpdate => 10,
        });
        if self.last_action.take_if(|last| now - *last > max_gap * 2).is_some() {
            self.streak = 0;
        }
        let doublings = self.streak.checked_sub(ACTIONS_BEFORE_BACKOFF);
        let gap = doublings.map(|count| (max_gap / 60 * 2u32.pow(count.min(6))).min(max_gap));
        let allowed = self.last_action.zip(gap).map_or(now, |(last, gap)| last + gap);
        pending.was_due = settled.max(allowed) <= now;
        settled.max(allowed).saturating_duration_since(now)
    }

    /// How long the oldest change that has not been acted on has waited.
    pub(crate) fn pending_for(&self, now: Instant) -> Duration {
        self.pending.as_ref().map(|pending| now - pending.first_seen).unwrap_or_default()
    }

    pub(crate) fn is_backing_off(&self) -> bool {
        self.streak > ACTIONS_BEFORE_BACKOFF
    }

    /// Drops the pending change without counting an action.
    pub(crate) fn clear_pending(&mut self) {
        self.pending = None;
    }

    pub(crate) fn record_action(&mut self, now: Instant) {
        *self =
            Self { pending: None, last_action: Some(now), streak: self.streak.saturating_add(1) };
    }
}

impl<T> Default for Debouncer<T> {
    fn default() -> Self {
        Self { pending: None, last_action: None, streak: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which it acts on something that changes every `period`.
    fn actions(period: u64, until: u64) -> Vec<u64> {
        let (start, mut debouncer, mut given) = (Instant::now(), Debouncer::default(), 0);
        let acts = |second: &u64| {
            let (content, now) = (second / period, start + Duration::from_secs(*second));
            let is_due = content != given
                && debouncer
                    .time_left(&content, Some(RequiredAction::Restart), Duration::from_secs(5), now)
                    .is_zero();
            if is_due {
                debouncer.record_action(now);
                given = content;
            }
            is_due
        };
        (0..until).filter(acts).collect()
    }

    #[test]
    fn rare_changes_wait_only_to_settle() {
        assert_eq!(actions(1500, 8000), [1505, 3005, 4505, 6005, 7505]);
    }

    #[test]
    fn endless_changes_are_acted_on_ever_more_rarely_but_never_starved() {
        let times = actions(1, 3600);
        let gaps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert_eq!(times[0], 31);
        assert!(gaps.is_sorted() && gaps.last() == Some(&600), "{gaps:?}");
    }
}
