//! When to act on a change: once it has settled, and ever more slowly while it flaps.

use std::time::{Duration, Instant};

use super::policy::Effect;

/// So many actions in a row are not slowed: a CA rotation takes three.
const FREE_ACTIONS: u32 = 3;
/// Something that never stops changing is acted on after this many quiet times.
const PATIENCE: u32 = 6;

pub(super) struct Pace<T> {
    /// What is not acted on yet, with when the first and the latest change were seen.
    pending: Option<(T, Instant, Instant)>,
    last_action: Option<Instant>,
    streak: u32,
}

impl<T> Default for Pace<T> {
    fn default() -> Self {
        Self { pending: None, last_action: None, streak: 0 }
    }
}

impl<T: Clone + PartialEq> Pace<T> {
    /// How long `content` has still to wait. It must have stood for `quiet`.
    pub(super) fn wait(
        &mut self,
        content: &T,
        effect: Effect,
        quiet: Duration,
        now: Instant,
    ) -> Duration {
        let (seen, first, latest) = self.pending.get_or_insert_with(|| (content.clone(), now, now));
        if seen != content {
            (*seen, *latest) = (content.clone(), now);
        }
        let settled = (*latest + quiet).min(*first + quiet * PATIENCE);
        let longest = Duration::from_secs(match effect {
            Effect::Restart => 600,
            Effect::Nudge => 60,
            Effect::Refresh | Effect::CannotUpdate => 10,
        });
        if self.last_action.take_if(|last| now - *last > longest * 2).is_some() {
            self.streak = 0;
        }
        let gap = self
            .streak
            .checked_sub(FREE_ACTIONS)
            .map(|beyond| (longest / 60 * 2u32.pow(beyond.min(6))).min(longest));
        let allowed = self.last_action.zip(gap).map_or(now, |(last, gap)| last + gap);
        settled.max(allowed).saturating_duration_since(now)
    }

    pub(super) fn pending_for(&self) -> Duration {
        self.pending.as_ref().map(|(_, first, _)| first.elapsed()).unwrap_or_default()
    }

    pub(super) fn is_flapping(&self) -> bool {
        self.streak > FREE_ACTIONS
    }

    pub(super) fn forget_change(&mut self) {
        self.pending = None;
    }

    pub(super) fn note_action(&mut self, now: Instant) {
        (self.pending, self.last_action, self.streak) =
            (None, Some(now), self.streak.saturating_add(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which it acts on something that changes every `period`.
    fn actions(period: u64, until: u64) -> Vec<u64> {
        let (start, mut pace, mut given) = (Instant::now(), Pace::default(), 0);
        let acts = |second: &u64| {
            let (content, now) = (second / period, start + Duration::from_secs(*second));
            let is_due = content != given
                && pace.wait(&content, Effect::Restart, Duration::from_secs(5), now).is_zero();
            if is_due {
                pace.note_action(now);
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
