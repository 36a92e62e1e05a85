//! Makes the observations of one consumer, and knows when the last one is out of date.

use std::sync::Arc;
use std::time::Duration;

use certshift_core::{Code, Problem};
use certshift_kube::annotations::NUDGING;
use certshift_kube::objects::{ObjectMetaExt, PodSummary, SecretOrConfigMap};
use certshift_kube::watch::{Subscription, Topic, WatchIndex};
use certshift_kube::{ApiError, Kind, ListFilter, ObjectRef};

use super::source_reader::SourceReader;
use super::{
    Consumer, KedaDetector, Observation, ObservedPod, OnChangeCaches, Pods, SubscribingReader,
    progress_topic,
};
use crate::context::{Context, ResourceVersionCache};
use crate::delivery::OnChangeMode;
use crate::delivery::{CertificateNeedsMap, RELOADER_DOMAIN};
use crate::on_change::fingerprint_key::FingerprintKeyCache;
use crate::reconcile::ReconcileError;

/// What the observers of all consumers read from.
pub(crate) struct SharedReaders {
    pub(crate) context: Arc<Context>,
    pub(crate) caches: OnChangeCaches,
    pub(crate) key: FingerprintKeyCache,
    keda: KedaDetector,
    sources: SourceReader,
}

pub(crate) struct Observer {
    /// This covers all but the sources, so any notification calls for a new observation.
    objects: Subscription,
    /// The watches of Secrets and ConfigMaps also notify of writes that change no content.
    sources: Subscription,
    /// Each source with the hash of what was last read of it.
    source_hashes: Vec<(ObjectRef, Topic)>,
}

impl SharedReaders {
    pub(crate) fn start(context: &Arc<Context>, secrets: Arc<ResourceVersionCache>) -> Self {
        Self {
            context: context.clone(),
            caches: OnChangeCaches::start(context, secrets),
            key: FingerprintKeyCache::default(),
            keda: KedaDetector::new(&context.settings),
            sources: SourceReader::default(),
        }
    }

    /// Lists the Pods of the observed workload.
    pub(crate) async fn pods(&self, observation: &Observation) -> Result<Pods, ApiError> {
        let consumer = &observation.consumer;
        let Some(workload) = consumer.workload().filter(|it| !it.selector.selects_all()) else {
            return Ok(Pods::Unknown(None));
        };
        let mut filter = ListFilter::within(Some(&consumer.object.namespace));
        // Any Pod keeps a kubelet's copy of an immutable source alive, so the others matter then.
        let records = observation.stored.record().inputs;
        if workload.pods.wanted > 0 || records.values().all(|it| it.immutable.is_none()) {
            filter = filter.labels(&workload.selector);
        }
        let mut pods = Vec::new();
        let collect = |pod: PodSummary| {
            pods.extend((!pod.has_finished).then(|| ObservedPod::of(&pod, consumer)));
        };
        match self.context.client.for_each(Kind::Pod, &filter, collect).await {
            Ok(()) => Ok(Pods::Listed(pods)),
            Err(error) if error.is_forbidden() => Ok(Pods::Unknown(Some(Problem::from(error)))),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn source(
        &self,
        object: &ObjectRef,
    ) -> Result<Option<Arc<SecretOrConfigMap>>, ApiError> {
        let version = self.caches.version_of(object);
        self.sources.get(&self.context.client, object, version.as_deref().map(String::as_str)).await
    }
}

impl Observer {
    pub(crate) fn new(index: &WatchIndex) -> Self {
        Self {
            objects: index.subscription(),
            sources: index.subscription(),
            source_hashes: Vec::new(),
        }
    }

    /// Returns `None` if the consumer does not exist. It holds one source in memory at a time.
    pub(crate) async fn observe(
        &mut self,
        shared: &SharedReaders,
        object: &ObjectRef,
    ) -> Result<Option<Observation>, ReconcileError> {
        let SharedReaders { context, caches, .. } = shared;
        let namespace = Kind::Namespace.named("", &object.namespace);
        self.objects.clear();
        self.sources.clear();
        self.source_hashes.clear();
        self.objects.subscribe(&namespace);
        self.objects.subscribe(progress_topic(object));
        let reader =
            SubscribingReader { client: &context.client, subscription: Some(&self.objects) };
        let Some(content) = reader.get(object).await? else { return Ok(None) };
        let consumer = Consumer::new(reader, object.kind, content).await?;

        let defaults = caches.defaults_of(&namespace);
        let honours_reloader = context.settings.on_change.reloader_annotations;
        let policy = consumer.policy(&defaults, honours_reloader);
        let mut found = Observation::new(consumer, policy, shared.key.get(context).await?);
        let Observation { consumer, policy: Some(policy), .. } = &found else {
            return Ok(Some(found));
        };
        // No unreadable source may keep a nudge from being taken back.
        if consumer.workload().is_none() && consumer.metadata().annotation(NUDGING).is_some() {
            return Ok(Some(found));
        }
        let existing = |kind| caches.sources_in(kind, &namespace.name);
        let mut dependencies =
            consumer.dependencies(reader, &shared.keda, Some(policy), &existing).await?;
        if policy.follows_only_named_sources() {
            dependencies.scaler_settings.clear();
        }
        let owner_policy = consumer.template_owner_policy(&defaults, honours_reloader);
        let template_write =
            caches.template_write(consumer.template_owner.as_ref().map_or(object, |it| &it.0));
        if consumer.workload().is_none() {
            found.keda_version = shared.keda.detect(&context.client).await?.version;
        }
        (found.template_owner_policy, found.template_write) = (owner_policy, template_write);
        found.problems = dependencies.problems;
        dependencies.scaler_settings.iter().for_each(|setting| found.add_scaler_setting(setting));

        dependencies.references.sort_by(|a, b| a.source.cmp(&b.source));
        for references in dependencies.references.chunk_by(|a, b| a.source == b.source) {
            let Some(source) = references.first().map(|it| &it.source) else { continue };
            self.sources.take_change(source);
            if source.kind == Kind::Secret {
                self.objects.subscribe(CertificateNeedsMap::topic(source));
            }
            let data = shared.source(source).await?;
            self.source_hashes.push((source.clone(), relevant_hash(data.as_deref())));
            found.add_source(references, data.as_deref(), context.certificate_needs.get(source));
            let mode = found.policy.as_ref().map(|policy| policy.mode_for(source));
            if matches!(mode, Some(OnChangeMode::Evict))
                && found.consumer.workload().is_some()
                && !context.settings.evicts()
            {
                evictions_are_off(&found.consumer.object).add_if_new(&mut found.problems);
            }
        }
        self.source_hashes.shrink_to_fit();
        Ok(Some(found))
    }

    /// Stops being woken by the consumer's status, until the next observation.
    pub(crate) fn ignore_progress(&self, object: &ObjectRef) {
        self.objects.unsubscribe(progress_topic(object));
    }

    /// Returns when a source is written. `sources_differ` then says whether that matters.
    pub(crate) async fn source_written(&self) {
        self.sources.changed(None).await;
    }

    /// Returns when anything else changes, or after `timeout`.
    pub(crate) async fn object_changed(&self, timeout: Option<Duration>) {
        self.objects.changed(timeout).await;
    }

    /// Whether a source that was written differs from what was observed, or cannot be read.
    pub(crate) async fn sources_differ(&self, shared: &SharedReaders) -> bool {
        for (source, hash) in &self.source_hashes {
            if self.sources.take_change(source)
                && !shared
                    .source(source)
                    .await
                    .is_ok_and(|it| relevant_hash(it.as_deref()) == *hash)
            {
                return true;
            }
        }
        false
    }
}

/// A keyed hash of all that can make a consumer need an action.
fn relevant_hash(data: Option<&SecretOrConfigMap>) -> Topic {
    Topic::of(data.map(|data| {
        let annotations = data.metadata.annotations().iter();
        let reloaders: Vec<_> =
            annotations.filter(|(name, _)| name.contains(RELOADER_DOMAIN)).collect();
        (data.immutable, reloaders, data.entries().collect::<Vec<_>>())
    }))
}

fn evictions_are_off(workload: &ObjectRef) -> Problem {
    let (message, fix) = (
        "asks for evictions, which are off",
        "run the operator with --evict, the chart's operator.evict",
    );
    Problem::new(Code::InvalidConfig, workload, message, fix).warning()
}
