//! The reverse index from each object to the tasks whose last reconcile read it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use certshift_files::lock;
use tokio::sync::Notify;

use crate::ObjectRef;

#[derive(Clone, Default)]
pub struct WatchIndex(Arc<Mutex<HashMap<ObjectRef, Vec<Arc<Notify>>>>>);

impl WatchIndex {
    /// Returns a subscription to nothing yet.
    pub fn subscription(&self) -> Subscription {
        Subscription { index: self.clone(), changed: Arc::default(), objects: Mutex::default() }
    }

    /// Wakes the subscribers of `changed`, and those of its whole kind.
    pub(super) fn notify(&self, changed: &ObjectRef) {
        let index = lock(&self.0);
        let keys = [changed, &changed.kind.all_in(&changed.namespace), &changed.kind.all_in("")];
        for subscriber in keys.into_iter().filter_map(|key| index.get(key)).flatten() {
            subscriber.notify_one();
        }
    }
}

/// The objects whose changes wake one task. The task subscribes to an object before it reads it, so
/// that no change falls between the two.
pub struct Subscription {
    index: WatchIndex,
    changed: Arc<Notify>,
    objects: Mutex<Vec<ObjectRef>>,
}

impl Subscription {
    pub fn subscribe(&self, object: &ObjectRef) {
        let mut objects = lock(&self.objects);
        if !objects.contains(object) {
            objects.push(object.clone());
            lock(&self.index.0).entry(object.clone()).or_default().push(self.changed.clone());
        }
    }

    /// Unsubscribes from everything, as a task does at the start of each reconcile.
    pub fn clear(&self) {
        let mut objects = lock(&self.objects);
        let mut index = lock(&self.index.0);
        for object in objects.drain(..) {
            let Some(subscribers) = index.get_mut(&object) else { continue };
            subscribers.retain(|subscriber| !Arc::ptr_eq(subscriber, &self.changed));
            if subscribers.is_empty() {
                index.remove(&object);
            }
        }
    }

    /// Returns at the next change, or after `timeout`.
    pub async fn changed(&self, timeout: Option<Duration>) {
        let _ =
            tokio::time::timeout(timeout.unwrap_or(Duration::MAX), self.changed.notified()).await;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.clear();
    }
}
