//! One task for each object that is reconciled, so that no object can hold up another.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use certshift_kube::ObjectRef;
use certshift_kube::watch::Subscription;
use tokio::task::{AbortHandle, JoinSet};

/// Changes that come in a burst, as during a first list, are handled together.
const BATCH_DELAY: Duration = Duration::from_millis(50);

/// Keeps `task` running for each of `objects`, which is called again whenever `subscription` reports
/// a change. Dropping the future aborts every task, which is as safe as a crash.
pub(crate) async fn run_task_per_object<F: Future<Output = ()> + Send + 'static>(
    subscription: Subscription,
    objects: impl Fn() -> BTreeSet<ObjectRef>,
    task: impl Fn(ObjectRef) -> F,
) {
    let mut tasks = JoinSet::new();
    let mut running = BTreeMap::<ObjectRef, AbortHandle>::new();
    loop {
        let wanted = objects();
        for (_, obsolete) in running.extract_if(.., |object, _| !wanted.contains(object)) {
            obsolete.abort();
        }
        for object in wanted {
            running.entry(object).or_insert_with_key(|object| tasks.spawn(task(object.clone())));
        }
        while tasks.try_join_next().is_some() {}
        subscription.changed(None).await;
        tokio::time::sleep(BATCH_DELAY).await;
    }
}
