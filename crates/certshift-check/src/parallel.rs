//! Spreading the items of a scan over several threads.

use std::sync::atomic::{AtomicUsize, Ordering};

const MAX_THREADS: usize = 8;

/// Visits each item once. Each thread has its own state from `start`, and all states are returned.
pub(crate) fn visit_all<'a, T: Sync, S: Send>(
    items: &'a [T],
    start: impl Fn() -> S + Sync,
    visit: impl Fn(&mut S, &'a T) + Sync,
) -> Vec<S> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut state = start();
        while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
            visit(&mut state, item);
        }
        state
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let thread_count = cores.min(MAX_THREADS).min(items.len());
    std::thread::scope(|scope| {
        // This thread works too, so the scan finishes even if no other thread can be started.
        let threads: Vec<_> = (1..thread_count)
            .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let mut states = vec![work()];
        for thread in threads {
            states.push(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        states
    })
}
