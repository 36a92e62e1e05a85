//! The task behind a cache: it lists and watches one kind, and starts again after a failure.
//!
//! kube's watcher does not say when a watch has resumed, which the cache's health depends on.

use std::convert::Infallible;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::{Code, Problem};
use certshift_runtime::{Backoff, ProblemLog};
use futures_util::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta, WatchEvent, WatchParams};
use kube::core::DynamicResourceScope;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::WatchHealth;
use super::summaries::Summaries;
use crate::client::{ApiFailure, Verb};
use crate::{ApiClient, ApiError, Kind, ListFilter};

/// How often a kind that the server does not know is asked for again.
const ABSENT_RETRY: Duration = Duration::from_secs(5);
/// The server ends a watch after this long.
const WATCH_SECONDS: u32 = 60;
/// A watch that is silent for this long has a dead connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// The longest `Retry-After` that a watch obeys.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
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

/// What the task remembers of its recent failures.
struct Failures {
    backoff: Backoff,
    log: ProblemLog,
    /// When the pause after the last failure ended.
    retried: Instant,
}

impl<T: PartialEq> WatchTask<T> {
    pub(super) async fn run(self) {
        let mut failures = Failures::new();
        loop {
            let Err(error) = match &self.summarize {
                SummarizeFn::Whole(summarize) => {
                    self.watch_until_failure(summarize, &mut failures).await
                }
                SummarizeFn::Metadata(summarize) => {
                    let summarize = |object: PartialObjectMeta| summarize(object.metadata);
                    self.watch_until_failure(summarize, &mut failures).await
                }
            };
            if error.is_not_found() && self.kind.is_custom() {
                self.summaries.remove_all(self.summaries.objects());
                self.health.send_replace(WatchHealth::Absent);
                tokio::time::sleep(ABSENT_RETRY).await;
            } else {
                self.report_and_pause(error, &mut failures).await;
            }
        }
    }

    async fn watch_until_failure<K>(
        &self,
        summarize: impl Fn(K) -> Option<T>,
        failures: &mut Failures,
    ) -> Result<Infallible, ApiError>
    where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
        K: Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let mut version = self.list(&summarize).await?;
        self.health.send_replace(WatchHealth::Synced);
        loop {
            match self.watch_from(&mut version, &summarize).await {
                // A new list would only add to the load of a server that is throttling.
                Err(error) if error.retry_after().is_some() => {
                    self.report_and_pause(error, failures).await;
                }
                result => result?,
            }
        }
    }

    /// Returns the resourceVersion of the list.
    async fn list<K>(&self, summarize: &impl Fn(K) -> Option<T>) -> Result<String, ApiError>
    where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
        K: Clone + Debug + DeserializeOwned,
    {
        // What was cached before a list, and is not in it, was deleted meanwhile.
        let mut not_listed = self.summaries.objects();
        let list = self.client.pages(self.kind, &self.filter, |item: K| {
            let object = self.kind.object(item.meta());
            not_listed.remove(&object);
            self.summaries.set(&object, summarize(item));
        });
        let absent = || self.error(ApiFailure::refused(404, "the kind is unknown"), Verb::List);
        let version = list.await?.ok_or_else(absent)?.resource_version;
        let version = self.require_version(version, Verb::List)?;
        self.summaries.remove_all(not_listed);
        Ok(version)
    }

    /// Follows one watch request to its end, and keeps `version` at the last event.
    async fn watch_from<K>(
        &self,
        version: &mut String,
        summarize: &impl Fn(K) -> Option<T>,
    ) -> Result<(), ApiError>
    where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
        K: Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let collection = self.filter.collection(self.kind);
        let api = self.client.api::<K>(&collection);
        let params = WatchParams::default()
            .timeout(WATCH_SECONDS)
            .labels(&self.filter.labels)
            .fields(&self.filter.fields);
        let start = version.clone();
        let mut events =
            pin!(self.client.call(Verb::Watch, &collection, api.watch(&params, &start)).await?);
        self.health.send_replace(WatchHealth::Synced);
        while let Ok(Some(event)) = tokio::time::timeout(IDLE_TIMEOUT, events.next()).await {
            let seen = match event.map_err(|error| self.error(error.into(), Verb::Watch))? {
                WatchEvent::Added(item) | WatchEvent::Modified(item) => {
                    let seen = item.meta().resource_version.clone();
                    self.summaries.set(&self.kind.object(item.meta()), summarize(item.0));
                    seen
                }
                WatchEvent::Deleted(item) => {
                    self.summaries.set(&self.kind.object(item.meta()), None);
                    item.meta().resource_version.clone()
                }
                WatchEvent::Bookmark(bookmark) => Some(bookmark.metadata.resource_version),
                WatchEvent::Error(status) => {
                    return Err(self.error(ApiFailure::from_status(&status), Verb::Watch));
                }
            };
            *version = self.require_version(seen, Verb::Watch)?;
        }
        Ok(())
    }

    /// A watch without a resourceVersion would start from now, and miss deletions.
    fn require_version(&self, version: Option<String>, verb: Verb) -> Result<String, ApiError> {
        let version = version.filter(|version| !version.is_empty());
        version.ok_or_else(|| self.error(ApiFailure::Unparsable, verb))
    }

    fn error(&self, failure: ApiFailure, verb: Verb) -> ApiError {
        self.client.error(failure, verb, &self.filter.collection(self.kind))
    }

    async fn report_and_pause(&self, error: ApiError, failures: &mut Failures) {
        if failures.retried.elapsed() > RECOVERED_AFTER
            && *self.health.borrow() == WatchHealth::Synced
        {
            *failures = Failures::new();
        }
        let asked = error.retry_after().unwrap_or_default().min(MAX_RETRY_AFTER);
        if error.status() != Some(GONE) {
            self.report_failure(error, &mut failures.log);
        }
        tokio::time::sleep(failures.backoff.pause().max(asked)).await;
        failures.retried = Instant::now();
    }

    fn report_failure(&self, error: ApiError, log: &mut ProblemLog) {
        let is_throttled = error.retry_after().is_some();
        let problem = Problem::from(error);
        // An outage ends every watch at once, so only the watch of Secrets logs it.
        if problem.code != Code::Unreachable || is_throttled || self.kind == Kind::Secret {
            log.log_new(std::slice::from_ref(&problem));
        }
        let since = match *self.health.borrow() {
            WatchHealth::Failing { since, .. } => since,
            _ => Instant::now(),
        };
        self.health.send_replace(WatchHealth::Failing { since, problem });
    }
}

impl Failures {
    fn new() -> Self {
        Self { backoff: BACKOFF, log: ProblemLog::default(), retried: Instant::now() }
    }
}
