//! The task behind a cache: it lists and watches one kind, and resumes the watch after a failure.
//!
//! kube's watcher does not say when a watch has resumed, which the cache's health depends on.

use std::convert::Infallible;
use std::fmt::Debug;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::{Code, Problem};
use certshift_runtime::{Backoff, ProblemLog};
use futures_util::{FutureExt, StreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta, WatchEvent, WatchParams};
use kube::core::DynamicResourceScope;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::WatchHealth;
use super::definitions::DefinitionChanges;
use super::summaries::Summaries;
use crate::client::{ApiFailure, TransportError, Verb};
use crate::{ApiClient, ApiError, Kind, ListFilter};

/// How often a kind that the server does not know is asked for again.
const ABSENT_RETRY: Duration = Duration::from_secs(5);
/// The same, while a watch of CRDs shows that none has changed.
const ABSENT_RESYNC: Duration = Duration::from_secs(600);
/// The server ends a watch after this long.
const WATCH_SECONDS: u32 = 60;
/// A watch that is silent for this long has a dead connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// The longest `Retry-After` that a watch obeys.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
/// A watch that lasted this long had recovered, so its failure starts a new back-off.
const RECOVERED_AFTER: Duration = Duration::from_secs(10);
/// The server accepts a watch before it says whether it can resume it, and then sends the events that
/// were missed. A cache therefore counts as up to date only when its watch has lasted this long.
const CATCH_UP_TIME: Duration = Duration::from_secs(1);
/// A cache that was up to date still counts as such for this long while it is listed again, so that
/// a routine list does not make the process unready.
const RELIST_GRACE: Duration = Duration::from_secs(10);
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
    pub(super) definitions: DefinitionChanges,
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
            // The next list repairs whatever a panic leaves half done.
            let Err(_) = AssertUnwindSafe(self.keep_current(&mut failures)).catch_unwind().await;
            let message = "cannot be watched, because the task that does so panicked";
            let fix = "report this bug, with the log; the watch starts again by itself";
            let collection = self.filter.collection(self.kind);
            let problem = Problem::new(Code::Unreadable, collection, message, fix);
            tracing::error!("{}; {fix}", problem.summary());
            self.set_failing(problem);
            failures.pause(Duration::ZERO).await;
        }
    }

    async fn keep_current(&self, failures: &mut Failures) -> Infallible {
        loop {
            let Err(error) = match &self.summarize {
                SummarizeFn::Whole(summarize) => self.list_and_watch(summarize, failures).await,
                SummarizeFn::Metadata(summarize) => {
                    let summarize = |object: PartialObjectMeta| summarize(object.metadata);
                    self.list_and_watch(summarize, failures).await
                }
            };
            if self.is_absent(&error) {
                self.summaries.remove_all(self.summaries.objects());
                self.health.send_replace(WatchHealth::Absent);
                self.wait_for_definition().await;
            } else {
                self.report_and_pause(error, failures).await;
            }
        }
    }

    async fn wait_for_definition(&self) {
        let began = Instant::now();
        tokio::time::sleep(ABSENT_RETRY).await;
        while self.definitions.are_settled() && began.elapsed() < ABSENT_RESYNC {
            tokio::time::sleep(ABSENT_RETRY).await;
        }
    }

    fn note_change(&self) {
        if self.kind == Kind::CustomResourceDefinition {
            self.definitions.note(self.health.subscribe());
        }
    }

    /// Returns when the list fails, or when the watch cannot be resumed.
    async fn list_and_watch<K>(
        &self,
        summarize: impl Fn(K) -> Option<T>,
        failures: &mut Failures,
    ) -> Result<Infallible, ApiError>
    where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
        K: Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let list = self.list(&summarize);
        let mut version = if_pending_after(RELIST_GRACE, list, || self.report_slow_list()).await?;
        self.health.send_replace(WatchHealth::Synced);
        loop {
            match self.watch_from(&mut version, &summarize).await {
                Ok(()) => {}
                Err(error) if self.is_absent(&error) || !can_resume_after(&error) => {
                    return Err(error);
                }
                Err(error) => self.report_and_pause(error, failures).await,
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
        self.note_change();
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
        let opened = Instant::now();
        let apply_events = async {
            let silent = |_| self.no_response(TransportError::Timeout);
            while let Some(event) =
                tokio::time::timeout(IDLE_TIMEOUT, events.next()).await.map_err(silent)?
            {
                let event = event.map_err(|error| self.error(error.into(), Verb::Watch))?;
                *version = self.apply(event, |item| summarize(item.0))?;
            }
            Ok(())
        };
        let set_synced = || drop(self.health.send_replace(WatchHealth::Synced));
        if_pending_after(CATCH_UP_TIME, apply_events, set_synced).await?;
        if opened.elapsed() < CATCH_UP_TIME && *version == start {
            let cause = "it closed a watch at once".to_owned();
            return Err(self.no_response(TransportError::Failed(cause)));
        }
        Ok(())
    }

    /// Returns the resourceVersion of the event.
    fn apply<K: Resource>(
        &self,
        event: WatchEvent<K>,
        summarize: impl Fn(K) -> Option<T>,
    ) -> Result<String, ApiError> {
        let version = match event {
            WatchEvent::Added(item) | WatchEvent::Modified(item) => {
                let version = item.meta().resource_version.clone();
                self.summaries.set(&self.kind.object(item.meta()), summarize(item));
                self.note_change();
                version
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
        self.require_version(version, Verb::Watch)
    }

    /// A watch without a resourceVersion would start from now, and miss deletions.
    fn require_version(&self, version: Option<String>, verb: Verb) -> Result<String, ApiError> {
        let version = version.filter(|version| !version.is_empty());
        version.ok_or_else(|| self.error(ApiFailure::Unparsable, verb))
    }

    fn error(&self, failure: ApiFailure, verb: Verb) -> ApiError {
        self.client.error(failure, verb, &self.filter.collection(self.kind))
    }

    fn no_response(&self, cause: TransportError) -> ApiError {
        self.error(ApiFailure::NoResponse(cause), Verb::Watch)
    }

    fn is_absent(&self, error: &ApiError) -> bool {
        error.is_not_found() && self.kind.is_custom()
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
        failures.pause(asked).await;
    }

    fn report_failure(&self, error: ApiError, log: &mut ProblemLog) {
        let is_throttled = error.retry_after().is_some();
        let problem = Problem::from(error);
        // An outage ends every watch at once, so only the watch of Secrets logs it.
        if problem.code != Code::Unreachable || is_throttled || self.kind == Kind::Secret {
            log.log_new(std::slice::from_ref(&problem));
        }
        self.set_failing(problem);
    }

    fn report_slow_list(&self) {
        if matches!(*self.health.borrow(), WatchHealth::Starting | WatchHealth::Failing { .. }) {
            return;
        }
        let message = "may be out of date in the cache, because a list has not finished yet";
        let fix = "if this lasts, check the API server's load and the network path to it";
        let collection = self.filter.collection(self.kind);
        let problem = Problem::new(Code::Unreachable, collection, message, fix);
        certshift_files::warn(&problem);
        self.set_failing(problem);
    }

    fn set_failing(&self, problem: Problem) {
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

    async fn pause(&mut self, at_least: Duration) {
        tokio::time::sleep(self.backoff.pause().max(at_least)).await;
        self.retried = Instant::now();
    }
}

/// Whether a watch from the same resourceVersion can succeed. It would meet an event that cannot be
/// parsed again, and a server whose etcd was restored from a backup has not reached that version.
fn can_resume_after(error: &ApiError) -> bool {
    match &error.failure {
        ApiFailure::Refused { status, message } => {
            *status != GONE && !message.contains("Too large resource version")
        }
        ApiFailure::Unparsable => false,
        ApiFailure::NoResponse(_) | ApiFailure::Throttled { .. } => true,
    }
}

/// Runs `work` to its end, and calls `notify` if it is still running after `delay`.
async fn if_pending_after<F: Future>(delay: Duration, work: F, notify: impl FnOnce()) -> F::Output {
    let mut work = pin!(work);
    if let Ok(output) = tokio::time::timeout(delay, &mut work).await {
        return output;
    }
    notify();
    work.await
}
