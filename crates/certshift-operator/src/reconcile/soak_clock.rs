//! The clock that a soak runs on. It stands still while the consumers cannot be observed, so a
//! refused request neither restarts a soak nor counts as time in which all was well.

use std::time::Duration;

#[derive(Clone, Copy, Default)]
pub(crate) struct SoakClock {
    counted: Duration,
    last_read: Duration,
    is_paused: bool,
}

impl SoakClock {
    pub(crate) fn read(&mut self, monotonic: Duration) -> Duration {
        if !std::mem::take(&mut self.is_paused) {
            self.counted += monotonic.saturating_sub(self.last_read);
        }
        self.last_read = monotonic;
        self.counted
    }

    /// Leaves out the time from the last reading to the next.
    pub(crate) fn pause(&mut self) {
        self.is_paused = true;
    }
}
