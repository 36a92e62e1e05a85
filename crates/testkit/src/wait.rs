//! Waiting on conditions. The limit is only there to end a failing test.

use std::time::{Duration, Instant};

pub const LIMIT: Duration = Duration::from_secs(60);
const STEP: Duration = Duration::from_millis(5);

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    for_value(what, || holds().then_some(()));
}

#[track_caller]
pub fn for_value<T>(what: &str, get: impl FnMut() -> Option<T>) -> T {
    within(LIMIT, get).unwrap_or_else(|| panic!("timed out waiting until {what}"))
}

/// Looks less and less often, since a look may cost a process.
pub fn within<T>(limit: Duration, mut get: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < limit {
        if let Some(value) = get() {
            return Some(value);
        }
        std::thread::sleep((start.elapsed() / 20).clamp(STEP, Duration::from_millis(500)));
    }
    None
}

pub async fn until_async(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    done(what, async {
        while !holds().await {
            tokio::time::sleep(STEP).await;
        }
    })
    .await;
}

pub async fn done<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(LIMIT, work)
        .await
        .unwrap_or_else(|_| panic!("timed out waiting until {what}"))
}
