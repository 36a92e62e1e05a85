//! The reverse index from each object to the workers whose last pass read it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use super::ObjectRef;
use certshift_files::lock;

#[derive(Clone, Default)]
pub struct Alarms(Arc<Mutex<HashMap<ObjectRef, Vec<Arc<Notify>>>>>);

impl Alarms {
    pub fn alarm(&self) -> Alarm {
        Alarm { index: self.clone(), bell: Arc::default(), topics: Mutex::default() }
    }

    pub(super) fn ring(&self, changed: &ObjectRef) {
        let index = lock(&self.0);
        let topics = [changed, &changed.kind.all_in(&changed.namespace), &changed.kind.all_in("")];
        for bell in topics.into_iter().filter_map(|topic| index.get(topic)).flatten() {
            bell.notify_one();
        }
    }
}

/// A worker listens to an object before it reads it, so that no change falls between the two.
pub struct Alarm {
    index: Alarms,
    bell: Arc<Notify>,
    topics: Mutex<Vec<ObjectRef>>,
}

impl Alarm {
    pub fn listen(&self, topic: &ObjectRef) {
        let mut topics = lock(&self.topics);
        if !topics.contains(topic) {
            topics.push(topic.clone());
            lock(&self.index.0).entry(topic.clone()).or_default().push(self.bell.clone());
        }
    }

    /// Forgets every topic, at the start of a pass.
    pub fn reset(&self) {
        let mut topics = lock(&self.topics);
        let mut index = lock(&self.index.0);
        for topic in topics.drain(..) {
            let Some(bells) = index.get_mut(&topic) else { continue };
            bells.retain(|bell| !Arc::ptr_eq(bell, &self.bell));
            if bells.is_empty() {
                index.remove(&topic);
            }
        }
    }

    /// Returns at a change, or after `at_most`.
    pub async fn wait(&self, at_most: Option<Duration>) {
        let _ = tokio::time::timeout(at_most.unwrap_or(Duration::MAX), self.bell.notified()).await;
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.reset();
    }
}
