//! Exponential back-off.

use std::time::Duration;

use certshift_core::issue;

/// The pauses between retries, which double up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { next: first, longest }
    }

    /// The next pause, shortened at random by up to a quarter, so that tasks that failed together
    /// do not retry together.
    pub fn pause(&mut self) -> Duration {
        let pause = self.pause_without_jitter();
        let [share] = issue::random().unwrap_or_default();
        pause - pause / 1024 * u32::from(share)
    }

    pub fn pause_without_jitter(&mut self) -> Duration {
        let pause = self.next.min(self.longest);
        self.next = pause.saturating_mul(2);
        pause
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn pauses_double_up_to_the_limit_and_differ_between_tasks() {
        let mut tasks = [Backoff::new(Duration::from_secs(1), Duration::from_secs(5)); 100];
        for full in [1, 2, 4, 5, 5].map(Duration::from_secs) {
            let pauses: BTreeSet<_> = tasks.iter_mut().map(Backoff::pause).collect();
            assert!(pauses.iter().all(|pause| (full * 3 / 4..=full).contains(pause)), "{pauses:?}");
            assert!(pauses.len() > 10, "{pauses:?}");
        }
    }
}
