//! One task for each object that is reconciled, so that no object can hold up another.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use certshift_core::duration;
use certshift_kube::ObjectRef;
use certshift_kube::watch::Subscription;
use certshift_runtime::Backoff;
use tokio::task::{AbortHandle, JoinSet};

/// Changes that come in a burst, as during a first list, are handled together.
const BATCH_DELAY: Duration = Duration::from_millis(50);
const PANIC_BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
/// A task that ran for this long had recovered, so its next panic starts a new back-off.
const RECOVERED_AFTER: Duration = Duration::from_secs(600);

struct RunningTask {
    handle: AbortHandle,
    started: Instant,
    backoff: Backoff,
}

/// Keeps `task` running for each of `objects`, which is called again whenever `subscription` reports
/// a change. A task that panics is started again after a pause. Dropping the future aborts every
/// task, which is as safe as a crash.
pub(crate) async fn run_task_per_object<F: Future<Output = ()> + Send + 'static>(
    subscription: Subscription,
    objects: impl Fn() -> BTreeSet<ObjectRef>,
    task: impl Fn(ObjectRef) -> F,
) {
    let mut tasks = JoinSet::new();
    let mut running = BTreeMap::<ObjectRef, RunningTask>::new();
    loop {
        let wanted = objects();
        for (_, obsolete) in running.extract_if(.., |object, _| !wanted.contains(object)) {
            obsolete.handle.abort();
        }
        for object in wanted {
            running.entry(object).or_insert_with_key(|object| RunningTask {
                handle: tasks.spawn(task(object.clone())),
                started: Instant::now(),
                backoff: PANIC_BACKOFF,
            });
        }
        loop {
            let panicked = tokio::select! {
                () = subscription.changed(None) => break,
                id = next_panic(&mut tasks) => id,
            };
            if let Some((object, old)) =
                running.iter_mut().find(|(_, it)| it.handle.id() == panicked)
            {
                old.restart(object, task(object.clone()), &mut tasks);
            }
        }
        tokio::time::sleep(BATCH_DELAY).await;
    }
}

impl RunningTask {
    fn restart(
        &mut self,
        object: &ObjectRef,
        task: impl Future<Output = ()> + Send + 'static,
        tasks: &mut JoinSet<()>,
    ) {
        if self.started.elapsed() > RECOVERED_AFTER {
            self.backoff = PANIC_BACKOFF;
        }
        let pause = self.backoff.pause();
        tracing::error!(
            "the task for {object} panicked, and starts again in {}; please report this bug",
            duration::format(pause)
        );
        self.started = Instant::now();
        self.handle = tasks.spawn(async move {
            tokio::time::sleep(pause).await;
            task.await;
        });
    }
}

/// Removes the tasks that have ended, until it finds one that panicked.
async fn next_panic(tasks: &mut JoinSet<()>) -> tokio::task::Id {
    loop {
        match tasks.join_next().await {
            Some(Err(error)) if error.is_panic() => return error.id(),
            Some(_) => {}
            None => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use certshift_kube::Kind;
    use certshift_kube::watch::WatchIndex;
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_starts_again_after_growing_pauses_and_the_others_run_on() {
        let objects = ["faulty", "sound"].map(|name| Kind::Secret.named("a", name));
        let (starts, mut started) = mpsc::unbounded_channel();
        let panics_left = Mutex::new(0..2);
        let task = |object: ObjectRef| {
            let panics = object.name == "faulty" && panics_left.lock().unwrap().next().is_some();
            let starts = starts.clone();
            async move {
                starts.send((object.name, Instant::now())).unwrap();
                assert!(!panics, "this panic is intended");
                std::future::pending().await
            }
        };
        let subscription = WatchIndex::default().subscription();
        let mut times = BTreeMap::<_, Vec<_>>::new();
        let four_starts = async {
            for _ in 0..4 {
                let (name, time) = started.recv().await.unwrap();
                times.entry(name).or_default().push(time);
            }
        };
        tokio::select! {
            () = run_task_per_object(subscription, || objects.clone().into(), task) => panic!(),
            done = tokio::time::timeout(Duration::from_secs(60), four_starts) => done.unwrap(),
        }
        assert_eq!(times["sound"].len(), 1);
        assert!(times["faulty"][1] - times["faulty"][0] >= Duration::from_millis(375));
        assert!(times["faulty"][2] - times["faulty"][1] >= Duration::from_millis(750));
    }
}
