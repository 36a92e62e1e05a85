//! A summary of each object of one kind: the little that is needed of it.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::summaries::Summaries;
use super::task::{SummarizeFn, WatchTask};
use super::{Topic, TopicsFn, WatchHealth, WatchIndex, WatchMonitor};
use crate::{ApiClient, FromObject, Kind, ListFilter, ObjectRef};

/// Watches until it is dropped, and notifies the subscribers of each object whose summary changes.
pub struct SummaryCache<T> {
    pub monitor: WatchMonitor,
    summaries: Arc<Summaries<T>>,
    task: AbortHandle,
}

impl<T: PartialEq + Send + Sync + 'static> SummaryCache<T> {
    /// An object that does not fit `K`, or for which `summarize` returns `None`, is not kept.
    /// The subscribers of the topics that `topics_of` names are notified too.
    pub fn watch<K: FromObject>(
        client: &ApiClient,
        index: &WatchIndex,
        kind: Kind,
        filter: ListFilter,
        summarize: impl Fn(K) -> Option<T> + Send + Sync + 'static,
        topics_of: TopicsFn<T>,
    ) -> Self {
        let summarize = move |object| summarize(K::from_object(kind, object)?);
        Self::start(client, index, kind, filter, SummarizeFn::Whole(Box::new(summarize)), topics_of)
    }

    /// Watches like [`Self::watch`], but has the API server send only metadata.
    pub fn watch_metadata(
        client: &ApiClient,
        index: &WatchIndex,
        kind: Kind,
        filter: ListFilter,
        summarize: impl Fn(ObjectMeta) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        Self::start(client, index, kind, filter, SummarizeFn::Metadata(Box::new(summarize)), |_| {
            Vec::new()
        })
    }

    pub fn get(&self, object: &ObjectRef) -> Option<Arc<T>> {
        self.summaries.get(object)
    }

    pub fn all(&self) -> Vec<(ObjectRef, Arc<T>)> {
        self.matching(|_, _| true)
    }

    pub fn matching(&self, is_wanted: impl Fn(&ObjectRef, &T) -> bool) -> Vec<(ObjectRef, Arc<T>)> {
        self.summaries.matching(&self.monitor.kind.all_in(""), is_wanted)
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<(ObjectRef, Arc<T>)> {
        self.summaries.matching(&self.monitor.kind.all_in(namespace), |_, _| true)
    }

    /// The objects that belong to `topic`, by the function that the watch was started with.
    pub fn with_topic(&self, topic: Topic) -> Vec<(ObjectRef, Arc<T>)> {
        self.summaries.with_topic(topic)
    }

    pub fn count(&self, topic: Topic) -> usize {
        self.summaries.count(topic)
    }

    fn start(
        client: &ApiClient,
        index: &WatchIndex,
        kind: Kind,
        filter: ListFilter,
        summarize: SummarizeFn<T>,
        topics_of: TopicsFn<T>,
    ) -> Self {
        let summaries = Arc::new(Summaries::new(index, topics_of));
        let (health, receiver) = watch::channel(WatchHealth::Starting);
        let task = WatchTask {
            client: client.clone(),
            kind,
            filter,
            summarize,
            summaries: summaries.clone(),
            health,
            definitions: index.definitions.clone(),
        };
        let task = tokio::spawn(task.run()).abort_handle();
        Self { monitor: WatchMonitor { kind, health: receiver }, summaries, task }
    }
}

impl<T> Drop for SummaryCache<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
