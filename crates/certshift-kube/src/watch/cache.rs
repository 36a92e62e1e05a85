//! A digest of each object of one kind: the little that is needed of it.

use std::sync::Arc;

use certshift_files::lock;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::task::{DigestFn, Digests, WatchTask};
use super::{WatchHealth, WatchIndex, WatchMonitor};
use crate::{ApiClient, FromObject, Kind, ListFilter, ObjectRef};

/// Watches until it is dropped, and notifies the subscribers of each object whose digest changes.
pub struct DigestCache<T> {
    pub monitor: WatchMonitor,
    digests: Arc<Digests<T>>,
    task: AbortHandle,
}

impl<T: PartialEq + Send + Sync + 'static> DigestCache<T> {
    /// An object that does not fit `K`, or for which `digest` returns `None`, is not kept.
    pub fn watch<K: FromObject>(
        client: &ApiClient,
        index: &WatchIndex,
        kind: Kind,
        filter: ListFilter,
        digest: impl Fn(K) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        let digest = move |object| digest(K::from_object(kind, object)?);
        Self::start(client, index, kind, filter, DigestFn::Whole(Box::new(digest)))
    }

    /// Watches like [`Self::watch`], but has the API server send only metadata.
    pub fn watch_metadata(
        client: &ApiClient,
        index: &WatchIndex,
        kind: Kind,
        filter: ListFilter,
        digest: impl Fn(ObjectMeta) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        Self::start(client, index, kind, filter, DigestFn::Metadata(Box::new(digest)))
    }

    pub fn get(&self, object: &ObjectRef) -> Option<Arc<T>> {
        lock(&self.digests.by_object).get(object).cloned()
    }

    pub fn all(&self) -> Vec<(ObjectRef, Arc<T>)> {
        self.matching(|_, _| true)
    }

    pub fn matching(&self, is_wanted: impl Fn(&ObjectRef, &T) -> bool) -> Vec<(ObjectRef, Arc<T>)> {
        let digests = lock(&self.digests.by_object);
        let found = digests.iter().filter(|(object, digest)| is_wanted(object, digest));
        found.map(|(object, digest)| (object.clone(), digest.clone())).collect()
    }

    fn start(
        client: &ApiClient,
        index: &WatchIndex,
        kind: Kind,
        filter: ListFilter,
        digest_fn: DigestFn<T>,
    ) -> Self {
        let digests = Arc::new(Digests::new(index));
        let (health, receiver) = watch::channel(WatchHealth::Starting);
        let task = WatchTask {
            client: client.clone(),
            kind,
            filter,
            digest_fn,
            digests: digests.clone(),
            health,
        };
        let task = tokio::spawn(task.run()).abort_handle();
        Self { monitor: WatchMonitor { kind, health: receiver }, digests, task }
    }
}

impl<T> Drop for DigestCache<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
