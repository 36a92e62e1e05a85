//! Deciding when a change to the files is complete.
//!
//! A bundle that is cut between two certificates still parses, and so does a token that is cut
//! anywhere. New bytes therefore count at once only if an event says that their writer has
//! finished. Otherwise they must *settle*: stay unchanged for the quiet time.

use std::time::{Duration, Instant};

use crate::Snapshot;

/// A writer that keeps its file open is waited for this many quiet times after its last write.
const OPEN_WRITER_QUIET_TIMES: u32 = 5;
/// Files that never stop changing are loaded as they are after this many quiet times.
const MAX_CHANGING_QUIET_TIMES: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// The interval at which the files are read even without an event.
    pub poll: Duration,
    /// How long changed files must stay unchanged to count as settled.
    pub quiet: Duration,
    /// Whether file events are used as well as the poll.
    pub events: bool,
}

impl Default for Timing {
    fn default() -> Self {
        Self { poll: Duration::from_secs(2), quiet: Duration::from_millis(500), events: true }
    }
}

/// Why the files are being checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// A file was renamed or closed, and no file is left open.
    Finished,
    /// A file has been written to and not closed.
    Writing,
    Timer,
}

/// Bytes that differ from the loaded ones, and have not been accepted yet.
pub(crate) struct Pending {
    pub(crate) snapshot: Snapshot,
    seen: Instant,
    changing_since: Instant,
}

impl Pending {
    pub(crate) fn update(
        previous: Option<Self>,
        snapshot: Snapshot,
        now: Instant,
        timing: Timing,
    ) -> Self {
        match previous {
            Some(same) if same.snapshot == snapshot => same,
            Some(recent) if now - recent.seen < timing.quiet * 2 => {
                Self { snapshot, seen: now, ..recent }
            }
            _ => Self { snapshot, seen: now, changing_since: now },
        }
    }

    /// How much longer the bytes must stay as they are to count as settled.
    pub(crate) fn wait(&self, cause: Cause, now: Instant, timing: Timing) -> Duration {
        let unchanged_for = now - self.seen;
        match cause {
            Cause::Writing => {
                (timing.quiet * OPEN_WRITER_QUIET_TIMES).saturating_sub(unchanged_for)
            }
            _ if now - self.changing_since >= timing.quiet * MAX_CHANGING_QUIET_TIMES => {
                Duration::ZERO
            }
            _ => timing.quiet.saturating_sub(unchanged_for),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{File, Source};

    fn snapshot(version: u32) -> Snapshot {
        Snapshot {
            sources: vec![Source::File(File {
                path: "f".into(),
                bytes: Ok(version.to_be_bytes().to_vec().into()),
            })],
        }
    }

    #[test]
    fn files_that_never_rest_are_taken_in_the_end_unless_a_writer_has_them_open() {
        let (timing, start) = (Timing::default(), Instant::now());
        let mut pending = None;
        for step in 0..=100 {
            let now = start + Duration::from_millis(100) * step;
            let next = Pending::update(pending, snapshot(step), now, timing);
            assert_eq!(next.wait(Cause::Timer, now, timing).is_zero(), step == 100, "step {step}");
            assert_eq!(next.wait(Cause::Writing, now, timing), Duration::from_millis(2500));
            pending = Some(next);
        }
    }

    #[test]
    fn a_change_long_after_a_refused_one_gets_a_whole_quiet_time() {
        let (timing, start) = (Timing::default(), Instant::now());
        let refused = Pending::update(None, snapshot(1), start, timing);
        let later = start + Duration::from_secs(60);
        assert_eq!(
            Pending::update(Some(refused), snapshot(2), later, timing).wait(
                Cause::Timer,
                later,
                timing
            ),
            timing.quiet
        );
    }
}
