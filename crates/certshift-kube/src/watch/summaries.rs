//! The summaries that a watch writes and its cache reads, by object and by topic.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use certshift_files::lock;

use super::{Topic, WatchIndex};
use crate::ObjectRef;

/// Names the topics that an object belongs to, besides its own and its kind's.
pub type TopicsFn<T> = fn(&T) -> Vec<Topic>;

pub(super) struct Summaries<T> {
    tables: Mutex<Tables<T>>,
    topics_of: TopicsFn<T>,
    index: WatchIndex,
}

struct Tables<T> {
    by_object: BTreeMap<Arc<ObjectRef>, Arc<T>>,
    by_topic: BTreeMap<Topic, BTreeSet<Arc<ObjectRef>>>,
}

impl<T: PartialEq> Summaries<T> {
    pub(super) fn new(index: &WatchIndex, topics_of: TopicsFn<T>) -> Self {
        let tables = Tables { by_object: BTreeMap::new(), by_topic: BTreeMap::new() };
        Self { tables: Mutex::new(tables), topics_of, index: index.clone() }
    }

    pub(super) fn get(&self, object: &ObjectRef) -> Option<Arc<T>> {
        lock(&self.tables).by_object.get(object).cloned()
    }

    pub(super) fn objects(&self) -> BTreeSet<ObjectRef> {
        lock(&self.tables).by_object.keys().map(|object| ObjectRef::clone(object)).collect()
    }

    /// Looks at the objects of `collection` only, which is as `Kind::all_in` returns it.
    pub(super) fn matching(
        &self,
        collection: &ObjectRef,
        is_wanted: impl Fn(&ObjectRef, &T) -> bool,
    ) -> Vec<(ObjectRef, Arc<T>)> {
        let namespace = &collection.namespace;
        let tables = lock(&self.tables);
        tables
            .by_object
            .range::<ObjectRef, _>(collection..)
            .take_while(|(object, _)| namespace.is_empty() || object.namespace == *namespace)
            .filter(|(object, summary)| is_wanted(object, summary))
            .map(|(object, summary)| (ObjectRef::clone(object), summary.clone()))
            .collect()
    }

    pub(super) fn with_topic(&self, topic: Topic) -> Vec<(ObjectRef, Arc<T>)> {
        let tables = lock(&self.tables);
        let entry =
            |object| Some((ObjectRef::clone(object), tables.by_object.get(object)?.clone()));
        tables
            .by_topic
            .get(&topic)
            .into_iter()
            .flatten()
            .filter_map(|it| entry(it.as_ref()))
            .collect()
    }

    pub(super) fn count(&self, topic: Topic) -> usize {
        lock(&self.tables).by_topic.get(&topic).map_or(0, BTreeSet::len)
    }

    /// If the summary differs, this wakes the subscribers of its old and its new topics.
    pub(super) fn set(&self, object: &ObjectRef, summary: Option<T>) {
        let mut tables = lock(&self.tables);
        if tables.by_object.get(object).map(Arc::as_ref) == summary.as_ref() {
            return;
        }
        let old = tables.by_object.remove(object);
        let mut topics = old.as_deref().map(self.topics_of).unwrap_or_default();
        for topic in &topics {
            let members = tables.by_topic.entry(*topic).or_default();
            members.remove(object);
            if members.is_empty() {
                tables.by_topic.remove(topic);
            }
        }
        if let Some(summary) = summary {
            let key = Arc::new(object.clone());
            for topic in (self.topics_of)(&summary) {
                tables.by_topic.entry(topic).or_default().insert(key.clone());
                topics.push(topic);
            }
            tables.by_object.insert(key, Arc::new(summary));
        }
        drop(tables);
        self.index.notify_object(object);
        topics.into_iter().for_each(|topic| self.index.notify(topic));
    }

    pub(super) fn remove_all(&self, objects: BTreeSet<ObjectRef>) {
        objects.iter().for_each(|object| self.set(object, None));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;

    #[test]
    fn a_change_wakes_the_old_and_the_new_topic_and_no_other() {
        let index = WatchIndex::default();
        let summaries = Summaries::new(&index, |app: &&str| vec![Topic::of(app)]);
        let (pod, topics) = (Kind::Pod.named("a", "one"), ["old", "new", "other"].map(Topic::of));
        summaries.set(&pod, Some("old"));
        summaries.set(&Kind::Pod.named("b", "two"), Some("other"));
        let subscription = index.subscription();
        let changes = || topics.map(|topic| subscription.take_change(topic));
        changes();

        summaries.set(&pod, Some("old"));
        assert_eq!(changes(), [false; 3]);
        summaries.set(&pod, Some("new"));
        assert_eq!(changes(), [true, true, false]);
        assert_eq!(topics.map(|topic| summaries.with_topic(topic).len()), [0, 1, 1]);
        let counts = ["", "a", "b", "c"]
            .map(|namespace| summaries.matching(&Kind::Pod.all_in(namespace), |_, _| true).len());
        assert_eq!(counts, [2, 1, 1, 0]);
    }
}
