//! The task behind a cache: it lists and watches one kind, and starts again after a failure.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use certshift_core::{Code, Problem};
use certshift_files::lock;
use certshift_runtime::{Backoff, ProblemLog};
use futures_util::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::watcher::{self, Event};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{WatchHealth, WatchIndex};
use crate::client::{ApiFailure, TransportError, Verb};
use crate::{ApiClient, ApiError, Kind, ListFilter, ObjectRef};

/// How often a kind that the server does not know is asked for again.
const ABSENT_RETRY: Duration = Duration::from_secs(5);
/// The server ends a watch after this long. One that outlives it has a dead connection.
const WATCH_SECONDS: u32 = 60;
/// A watch that lasted this long had recovered, so its failure starts a new back-off.
const RECOVERED_AFTER: Duration = Duration::from_secs(10);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
/// The server has forgotten where the watch stood, which is routine.
const GONE: u16 = 410;

pub(super) struct WatchTask<T> {
    pub(super) client: ApiClient,
    pub(super) kind: Kind,
    pub(super) filter: ListFilter,
    pub(super) summarize: SummarizeFn<T>,
    pub(super) summaries: Arc<Summaries<T>>,
    pub(super) health: watch::Sender<WatchHealth>,
}

/// How much of each object is fetched, with the function that makes its summary.
pub(super) enum SummarizeFn<T> {
    Whole(Box<dyn Fn(DynamicObject) -> Option<T> + Send + Sync>),
    Metadata(Box<dyn Fn(ObjectMeta) -> Option<T> + Send + Sync>),
}

/// What the task writes and the cache reads.
pub(super) struct Summaries<T> {
    pub(super) by_object: Mutex<BTreeMap<ObjectRef, Arc<T>>>,
    index: WatchIndex,
}

impl<T: PartialEq> WatchTask<T> {
    pub(super) async fn run(self) {
        let (mut backoff, mut log) = (BACKOFF, ProblemLog::default());
        loop {
            let began = Instant::now();
            let error = match &self.summarize {
                SummarizeFn::Whole(summarize) => self.watch_until_failure(summarize).await,
                SummarizeFn::Metadata(summarize) => {
                    self.watch_until_failure(|object: PartialObjectMeta| summarize(object.metadata))
                        .await
                }
            };
            if began.elapsed() > RECOVERED_AFTER {
                (backoff, log) = (BACKOFF, ProblemLog::default());
            }
            if error.is_not_found() && self.kind.is_custom() {
                self.summaries.remove_all(self.summaries.objects());
                self.health.send_replace(WatchHealth::Absent);
                tokio::time::sleep(ABSENT_RETRY).await;
                continue;
            }
            if error.status() != Some(GONE) {
                self.report_failure(error.into(), &mut log);
            }
            tokio::time::sleep(backoff.pause()).await;
        }
    }

    async fn watch_until_failure<K>(&self, summarize: impl Fn(K) -> Option<T>) -> ApiError
    where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
        K: Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let collection = self.filter.collection(self.kind);
        let config = watcher::Config::default()
            .page_size(self.kind.page_size())
            .timeout(WATCH_SECONDS)
            .labels(&self.filter.labels)
            .fields(&self.filter.fields);
        let mut events = watcher::watcher(self.client.api::<K>(&collection), config).boxed();
        // What was cached before a list, and is not in it, was deleted meanwhile.
        let mut not_listed = BTreeSet::new();
        let error = loop {
            match events.next().await {
                Some(Ok(Event::Init)) => not_listed = self.summaries.objects(),
                Some(Ok(Event::InitApply(item) | Event::Apply(item))) => {
                    let object = self.kind.object(item.meta());
                    not_listed.remove(&object);
                    self.summaries.set(&object, summarize(item.0));
                }
                Some(Ok(Event::Delete(item))) => {
                    self.summaries.set(&self.kind.object(item.meta()), None)
                }
                Some(Ok(Event::InitDone)) => {
                    self.summaries.remove_all(std::mem::take(&mut not_listed));
                    self.health.send_replace(WatchHealth::Synced);
                }
                Some(Err(error)) => break error,
                None => break watcher::Error::NoResourceVersion,
            }
        };
        let (verb, failure) = match error {
            watcher::Error::InitialListFailed(error) => (Verb::List, error.into()),
            watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error) => {
                (Verb::Watch, error.into())
            }
            watcher::Error::WatchError(status) => {
                (Verb::Watch, ApiFailure::refused(status.code, &status.message))
            }
            other => (Verb::Watch, ApiFailure::NoResponse(TransportError::of(&other))),
        };
        self.client.error(failure, verb, &collection)
    }

    fn report_failure(&self, problem: Problem, log: &mut ProblemLog) {
        // An outage ends every watch at once, so only the watch of Secrets logs it.
        if problem.code != Code::Unreachable || self.kind == Kind::Secret {
            log.log_new(std::slice::from_ref(&problem));
        }
        let since = match *self.health.borrow() {
            WatchHealth::Failing { since, .. } => since,
            _ => Instant::now(),
        };
        self.health.send_replace(WatchHealth::Failing { since, problem });
    }
}

impl<T: PartialEq> Summaries<T> {
    pub(super) fn new(index: &WatchIndex) -> Self {
        Self { by_object: Mutex::default(), index: index.clone() }
    }

    fn set(&self, object: &ObjectRef, summary: Option<T>) {
        let mut summaries = lock(&self.by_object);
        if summaries.get(object).map(Arc::as_ref) == summary.as_ref() {
            return;
        }
        match summary {
            Some(summary) => summaries.insert(object.clone(), Arc::new(summary)),
            None => summaries.remove(object),
        };
        drop(summaries);
        self.index.notify(object);
    }

    fn remove_all(&self, objects: BTreeSet<ObjectRef>) {
        objects.iter().for_each(|object| self.set(object, None));
    }

    fn objects(&self) -> BTreeSet<ObjectRef> {
        lock(&self.by_object).keys().cloned().collect()
    }
}
