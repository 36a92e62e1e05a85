//! Noticing that a main loop has stalled, as it does on a file system that hangs.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use certshift_core::{Code, Problem, duration};
use certshift_files::lock;

/// A loop that is silent for this much longer than it announced has stalled.
const STALL_LIMIT: Duration = Duration::from_secs(30);
const BEAT_INTERVAL: Duration = Duration::from_secs(5);

/// Every loop of this process that has a heartbeat.
static LOOPS: Mutex<Vec<Arc<LoopState>>> = Mutex::new(Vec::new());

struct LoopState {
    name: String,
    /// The last beat, and how long the work after it may take.
    last_beat: Mutex<(Instant, Duration)>,
}

/// A loop's sign of life. While this exists, `/healthz` fails if the beats stop.
pub struct Heartbeat(Arc<LoopState>);

impl Heartbeat {
    pub fn start(name: impl Into<String>) -> Self {
        let last_beat = Mutex::new((Instant::now(), Duration::ZERO));
        let own = Arc::new(LoopState { name: name.into(), last_beat });
        lock(&LOOPS).push(own.clone());
        Self(own)
    }

    pub fn beat(&self) {
        self.beat_before(Duration::ZERO);
    }

    /// Announces work or a pause that may take as long as `time`.
    pub fn beat_before(&self, time: Duration) {
        *lock(&self.0.last_beat) = (Instant::now(), time);
    }

    /// Beats for as long as `work` does not block its thread. This suits work whose waits all have
    /// time limits of their own.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            self.beat();
            if let Ok(result) = tokio::time::timeout(BEAT_INTERVAL, &mut work).await {
                return result;
            }
        }
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        lock(&LOOPS).retain(|other| !Arc::ptr_eq(other, &self.0));
    }
}

/// A problem for each loop that has stalled. The thread that watches files counts as one.
pub(crate) fn stalled_loops() -> Vec<Problem> {
    let now = Instant::now();
    let watcher = certshift_files::current_read().and_then(|(path, since)| {
        stall(&format!("the watcher of {}", path.display()), (since, Duration::ZERO), now)
    });
    let loops = lock(&LOOPS);
    loops
        .iter()
        .filter_map(|it| stall(&it.name, *lock(&it.last_beat), now))
        .chain(watcher)
        .collect()
}

fn stall(name: &str, (last_beat, announced): (Instant, Duration), now: Instant) -> Option<Problem> {
    let silence = now.saturating_duration_since(last_beat);
    (silence > announced.saturating_add(STALL_LIMIT)).then(|| {
        let time = duration::format(Duration::from_secs(silence.as_secs()));
        let fix = "look for a file system that hangs, and restart certshift";
        Problem::new(Code::Stalled, name, format!("has made no progress for {time}"), fix)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_has_stalled_once_it_is_silent_for_longer_than_it_announced() {
        let start = Instant::now();
        for (announced, silent, has_stalled) in
            [(0, 30, false), (0, 31, true), (600, 630, false), (600, 631, true)]
        {
            let [announced, silent] = [announced, silent].map(Duration::from_secs);
            let problem = stall("the loop", (start, announced), start + silent);
            assert_eq!(problem.is_some(), has_stalled, "{announced:?}, {silent:?}");
        }
    }
}
