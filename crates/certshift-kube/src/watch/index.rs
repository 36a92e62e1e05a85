//! The reverse index from each topic to the tasks whose last reconcile depended on it.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use certshift_files::lock;
use tokio::sync::Notify;

use super::definitions::DefinitionChanges;
use crate::ObjectRef;

/// Something that a task can wait for a change of: an object, all objects of a kind, or a group
/// that a cache defines, such as the Pods with one label.
///
/// It is a keyed hash, so that an index is small. A collision would only wake a task for nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Topic(u64);

impl Topic {
    pub fn of(key: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one(key))
    }
}

impl From<&ObjectRef> for Topic {
    fn from(object: &ObjectRef) -> Self {
        Self::of(object)
    }
}

#[derive(Clone, Default)]
pub struct WatchIndex {
    subscribers: Arc<Mutex<Subscribers>>,
    pub(super) definitions: DefinitionChanges,
}

/// By the topic, and by the id of the subscription.
type Subscribers = BTreeMap<(Topic, u64), Arc<Subscriber>>;

impl WatchIndex {
    /// Returns a subscription to nothing yet.
    pub fn subscription(&self) -> Subscription {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Subscription { index: self.clone(), id, subscriber: Arc::default() }
    }

    /// Wakes the subscribers of `topic`.
    pub fn notify(&self, topic: Topic) {
        for (_, subscriber) in lock(&self.subscribers).range((topic, 0)..=(topic, u64::MAX)) {
            if let Some(state) = lock(&subscriber.topics).get_mut(&topic) {
                state.has_changed = true;
            }
            subscriber.changed.notify_one();
        }
    }

    /// Wakes the subscribers of `changed`, and those of its whole kind.
    pub(super) fn notify_object(&self, changed: &ObjectRef) {
        for object in [changed, &changed.kind.all_in(&changed.namespace), &changed.kind.all_in("")]
        {
            self.notify(object.into());
        }
    }
}

/// The topics whose changes wake one task. The task subscribes to an object before it reads it, so
/// that no change falls between the two.
pub struct Subscription {
    index: WatchIndex,
    id: u64,
    subscriber: Arc<Subscriber>,
}

/// Whoever needs both locks takes the index's first.
#[derive(Default)]
struct Subscriber {
    changed: Notify,
    topics: Mutex<HashMap<Topic, TopicState>>,
}

struct TopicState {
    has_changed: bool,
    /// Whether it was subscribed to since the last `drop_unused`.
    is_used: bool,
}

impl Subscription {
    pub fn subscribe(&self, topic: impl Into<Topic>) {
        self.with_state(topic.into(), |_| {});
    }

    /// Subscribes, and returns whether `topic` may have changed since the last such call. If it has
    /// not, what was read after that call still holds.
    pub fn take_change(&self, topic: impl Into<Topic>) -> bool {
        self.with_state(topic.into(), |state| std::mem::take(&mut state.has_changed))
    }

    /// Unsubscribes from the topics that were not subscribed to again since the last call.
    pub fn drop_unused(&self) {
        self.retain(|state| std::mem::take(&mut state.is_used));
    }

    pub fn unsubscribe(&self, topic: Topic) {
        let mut index = lock(&self.index.subscribers);
        lock(&self.subscriber.topics).remove(&topic);
        index.remove(&(topic, self.id));
    }

    /// Unsubscribes from everything.
    pub fn clear(&self) {
        self.retain(|_| false);
    }

    /// Returns at the next change, or after `timeout`.
    pub async fn changed(&self, timeout: Option<Duration>) {
        let changed = self.subscriber.changed.notified();
        let _ = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), changed).await;
    }

    fn with_state<T>(&self, topic: Topic, visit: impl FnOnce(&mut TopicState) -> T) -> T {
        let mut index = lock(&self.index.subscribers);
        let mut topics = lock(&self.subscriber.topics);
        let state = topics.entry(topic).or_insert_with(|| {
            index.insert((topic, self.id), self.subscriber.clone());
            TopicState { has_changed: true, is_used: true }
        });
        state.is_used = true;
        visit(state)
    }

    fn retain(&self, is_kept: impl Fn(&mut TopicState) -> bool) {
        let mut index = lock(&self.index.subscribers);
        for (topic, _) in lock(&self.subscriber.topics).extract_if(|_, state| !is_kept(state)) {
            index.remove(&(topic, self.id));
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_taken_once_and_a_dropped_topic_counts_as_changed() {
        let (index, [kept, dropped]) = (WatchIndex::default(), ["kept", "dropped"].map(Topic::of));
        let subscription = index.subscription();
        let changes = || [kept, dropped].map(|topic| subscription.take_change(topic));
        assert_eq!((changes(), changes()), ([true, true], [false, false]));
        index.notify(kept);
        assert_eq!((changes(), changes()), ([true, false], [false, false]));

        subscription.drop_unused();
        subscription.subscribe(kept);
        subscription.drop_unused();
        assert_eq!(changes(), [false, true]);
        drop(subscription);
        assert!(lock(&index.subscribers).is_empty());
    }
}
