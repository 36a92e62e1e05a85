//! What a watch has seen of one kind, boiled down to the little that is needed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use certshift_core::{Code, Problem};
use certshift_runtime::Backoff;
use certshift_runtime::ProblemLog;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta};
use kube::runtime::watcher::{self, Event};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;

use super::{Alarms, ApiError, Cluster, Filter, Kind, ObjectRef};
use certshift_files::lock;

/// How often a kind that the server does not know is asked for again.
const ABSENT_RETRY: Duration = Duration::from_secs(5);
/// The server ends a watch after this long. One that outlives it has a dead connection.
const WATCH_SECONDS: u32 = 60;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Starting,
    Synced,
    /// Its CRD is not installed.
    Absent,
    Failing {
        since: Instant,
        problem: Problem,
    },
}

/// A cache's health, without its content.
#[derive(Clone)]
pub struct Watch {
    pub kind: Kind,
    health: watch::Receiver<Health>,
}

impl Watch {
    pub fn health(&self) -> Health {
        self.health.borrow().clone()
    }

    /// Waits for the first list, and fails while the cache may be out of date.
    pub async fn require_current(&self) -> Result<(), Problem> {
        let _ = self.health.clone().wait_for(|health| *health != Health::Starting).await;
        match self.health() {
            Health::Failing { problem, .. } => Err(problem),
            _ => Ok(()),
        }
    }
}

/// Watches until it is dropped, and rings the alarms of each object whose digest changed.
pub struct Cache<T> {
    pub watch: Watch,
    content: Arc<Content<T>>,
    task: tokio::task::AbortHandle,
}

struct Content<T> {
    digests: Mutex<BTreeMap<ObjectRef, Arc<T>>>,
    alarms: Alarms,
}

impl<T: PartialEq + Send + Sync + 'static> Cache<T> {
    /// An object for which `digest` gives nothing is not kept.
    pub fn start(
        cluster: &Cluster,
        alarms: &Alarms,
        kind: Kind,
        filter: Filter,
        digest: impl Fn(Value) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        let content = Arc::new(Content { digests: Mutex::default(), alarms: alarms.clone() });
        let (health, receiver) = watch::channel(Health::Starting);
        let follower = Follower {
            cluster: cluster.clone(),
            kind,
            filter,
            digest: Box::new(digest),
            content: content.clone(),
            health,
        };
        let task = tokio::spawn(follower.run()).abort_handle();
        Self { watch: Watch { kind, health: receiver }, content, task }
    }

    pub fn get(&self, object: &ObjectRef) -> Option<Arc<T>> {
        lock(&self.content.digests).get(object).cloned()
    }

    pub fn all(&self) -> Vec<(ObjectRef, Arc<T>)> {
        self.matching(|_, _| true)
    }

    pub fn matching(&self, wanted: impl Fn(&ObjectRef, &T) -> bool) -> Vec<(ObjectRef, Arc<T>)> {
        let digests = lock(&self.content.digests);
        let found = digests.iter().filter(|(object, digest)| wanted(object, digest));
        found.map(|(object, digest)| (object.clone(), digest.clone())).collect()
    }
}

impl<T> Drop for Cache<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<T: PartialEq> Content<T> {
    fn set(&self, object: &ObjectRef, digest: Option<T>) {
        let mut digests = lock(&self.digests);
        if digests.get(object).map(Arc::as_ref) == digest.as_ref() {
            return;
        }
        match digest {
            Some(digest) => digests.insert(object.clone(), Arc::new(digest)),
            None => digests.remove(object),
        };
        drop(digests);
        self.alarms.ring(object);
    }

    fn keys(&self) -> BTreeSet<ObjectRef> {
        lock(&self.digests).keys().cloned().collect()
    }
}

struct Follower<T> {
    cluster: Cluster,
    kind: Kind,
    filter: Filter,
    digest: Box<dyn Fn(Value) -> Option<T> + Send + Sync>,
    content: Arc<Content<T>>,
    health: watch::Sender<Health>,
}

impl<T: PartialEq> Follower<T> {
    async fn run(self) {
        let fresh = || Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
        let (mut backoff, mut log) = (fresh(), ProblemLog::default());
        loop {
            let began = Instant::now();
            let error = self.follow().await;
            if began.elapsed() > Duration::from_secs(10) {
                (backoff, log) = (fresh(), ProblemLog::default());
            }
            if error.is_not_found() {
                self.content.keys().iter().for_each(|object| self.content.set(object, None));
                self.health.send_replace(Health::Absent);
                tokio::time::sleep(ABSENT_RETRY).await;
                continue;
            }
            // 410 is routine: the server has forgotten where the watch stood.
            if error.status != 410 {
                let problem = Problem::from(error);
                // An outage ends every watch, and one line says enough.
                if problem.code != Code::Unreachable || self.kind == Kind::Secret {
                    log.log_new(std::slice::from_ref(&problem));
                }
                let since = match *self.health.borrow() {
                    Health::Failing { since, .. } => since,
                    _ => Instant::now(),
                };
                self.health.send_replace(Health::Failing { since, problem });
            }
            tokio::time::sleep(backoff.pause()).await;
        }
    }

    /// Lists, then watches until something fails.
    async fn follow(&self) -> ApiError {
        let mut events = if self.filter.metadata_only {
            events::<PartialObjectMeta<DynamicObject>>(&self.cluster, self.kind, &self.filter)
        } else {
            events::<DynamicObject>(&self.cluster, self.kind, &self.filter)
        };
        let mut unseen = BTreeSet::new();
        let failure = loop {
            match events.next().await {
                Some(Ok(Event::Init)) => unseen = self.content.keys(),
                Some(Ok(Event::InitApply((object, value)) | Event::Apply((object, value)))) => {
                    unseen.remove(&object);
                    self.content.set(&object, (self.digest)(value));
                }
                Some(Ok(Event::Delete((object, _)))) => self.content.set(&object, None),
                Some(Ok(Event::InitDone)) => {
                    std::mem::take(&mut unseen)
                        .iter()
                        .for_each(|gone| self.content.set(gone, None));
                    self.health.send_replace(Health::Synced);
                }
                Some(Err(error)) => break error,
                None => break watcher::Error::NoResourceVersion,
            }
        };
        let all = self.kind.all_in(self.filter.namespace.as_deref().unwrap_or_default());
        let server = &self.cluster.server;
        match failure {
            watcher::Error::InitialListFailed(error) => ApiError::of(&error, "list", &all, server),
            watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error) => {
                ApiError::of(&error, "watch", &all, server)
            }
            watcher::Error::WatchError(status) => {
                ApiError::new(status.code, &status.message, "watch", &all, server)
            }
            other => ApiError::new(0, &other.to_string(), "watch", &all, server),
        }
    }
}

type Events = BoxStream<'static, Result<Event<(ObjectRef, Value)>, watcher::Error>>;

fn events<K>(cluster: &Cluster, kind: Kind, filter: &Filter) -> Events
where
    K: kube::Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>,
    K: Clone + Debug + DeserializeOwned + Serialize + Send + 'static,
{
    let (group, version) = kind.group_and_version();
    let gvk = kube::core::GroupVersionKind::gvk(group, version, kind.name());
    let (client, resource) =
        (cluster.client.clone(), ApiResource::from_gvk_with_plural(&gvk, kind.plural()));
    let api = match filter.namespace.as_deref().filter(|_| kind.is_namespaced()) {
        Some(namespace) => kube::Api::<K>::namespaced_with(client, namespace, &resource),
        None => kube::Api::all_with(client, &resource),
    };
    let config = watcher::Config::default().page_size(kind.page_size()).timeout(WATCH_SECONDS);
    let config = config.labels(&filter.labels).fields(&filter.fields);
    let plain = move |item: K| {
        let metadata = item.meta();
        let object = kind.named(
            metadata.namespace.as_deref().unwrap_or_default(),
            metadata.name.as_deref().unwrap_or_default(),
        );
        (object, serde_json::to_value(item).unwrap_or_default())
    };
    let convert = move |event| match event {
        Event::Init => Event::Init,
        Event::InitApply(item) => Event::InitApply(plain(item)),
        Event::InitDone => Event::InitDone,
        Event::Apply(item) => Event::Apply(plain(item)),
        Event::Delete(item) => Event::Delete(plain(item)),
    };
    watcher::watcher(api, config).map(move |event| event.map(convert)).boxed()
}
