//! The watches that all consumers share.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use certshift_core::Problem;
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::watch::{SummaryCache, WatchMonitor};
use certshift_kube::{Kind, ListFilter, ObjectRef};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::consumer_summary::{ConsumerSummary, UntypedConsumer};
use super::{Consumer, TemplateWrite, progress_topic};
use crate::context::{Context, ResourceVersionCache};
use crate::delivery::NamespaceDefaults;

pub(crate) struct OnChangeCaches {
    secrets: Arc<ResourceVersionCache>,
    config_maps: ResourceVersionCache,
    /// Only the Namespaces that set a default are kept.
    namespaces: SummaryCache<NamespaceDefaults>,
    /// There is one cache for each kind of consumer.
    consumers: Vec<Arc<SummaryCache<ConsumerSummary>>>,
    /// Each keeps the UID and the generation, so KEDA's writes of the status wake nobody.
    keda_authentications: Vec<SummaryCache<(String, i64)>>,
}

impl OnChangeCaches {
    pub(crate) fn start(context: &Context, secrets: Arc<ResourceVersionCache>) -> Self {
        let identify = |it: ObjectMeta| Some((it.uid().to_owned(), it.generation()));
        let mut namespaces = ListFilter::default();
        let mut authentications = vec![Kind::TriggerAuthentication];
        match &context.settings.namespace {
            Some(name) => namespaces = namespaces.fields(format!("metadata.name={name}")),
            None => authentications.push(Kind::ClusterTriggerAuthentication),
        }
        let Context { client, index, .. } = context;
        Self {
            secrets,
            config_maps: context.watch_versions(Kind::ConfigMap, context.scope()),
            namespaces: SummaryCache::watch_metadata(
                client,
                index,
                Kind::Namespace,
                namespaces,
                NamespaceDefaults::of,
            ),
            consumers: Consumer::kinds().map(|kind| watch_consumers(context, kind)).collect(),
            keda_authentications: authentications
                .into_iter()
                .map(|kind| {
                    SummaryCache::watch_metadata(client, index, kind, context.scope(), identify)
                })
                .collect(),
        }
    }

    /// The watch of Secrets is left out, since its owner monitors it.
    pub(crate) fn monitors(&self) -> Vec<WatchMonitor> {
        let consumers = self.consumers.iter().map(|cache| &cache.monitor);
        let authentications = self.keda_authentications.iter().map(|cache| &cache.monitor);
        consumers
            .chain(authentications)
            .chain([&self.config_maps.monitor, &self.namespaces.monitor])
            .cloned()
            .collect()
    }

    /// Waits until the first lists of the sources and the consumers have finished or failed.
    pub(crate) async fn wait_for_first_lists(&self) {
        let consumers = self.consumers.iter().map(|cache| &cache.monitor);
        let others = [&self.secrets.monitor, &self.config_maps.monitor, &self.namespaces.monitor];
        for monitor in others.into_iter().chain(consumers) {
            let _ = monitor.require_synced().await;
        }
    }

    /// Fails while a change of a Namespace, Secret or ConfigMap could go unnoticed.
    pub(crate) async fn require_synced(&self) -> Result<(), Problem> {
        for monitor in [&self.namespaces.monitor, &self.secrets.monitor, &self.config_maps.monitor]
        {
            monitor.require_synced().await?;
        }
        Ok(())
    }

    /// The consumers that are annotated, or are in a Namespace that sets a default.
    pub(crate) fn opted_in_consumers(&self) -> BTreeSet<ObjectRef> {
        let with_default = self.namespaces.matching(|_, defaults| defaults.opts_in());
        let with_default: BTreeSet<_> = with_default.into_iter().map(|(it, _)| it.name).collect();
        let is_opted_in = |object: &ObjectRef, summary: &ConsumerSummary| {
            summary.is_annotated || with_default.contains(&object.namespace)
        };
        self.consumers
            .iter()
            .flat_map(|cache| cache.matching(is_opted_in))
            .map(|(object, _)| object)
            .collect()
    }

    pub(crate) fn namespaces_that_may_evict(&self) -> impl Iterator<Item = String> {
        self.namespaces
            .matching(|_, defaults| defaults.may_evict())
            .into_iter()
            .map(|(it, _)| it.name)
    }

    pub(crate) fn defaults_of(&self, namespace: &ObjectRef) -> Arc<NamespaceDefaults> {
        self.namespaces.get(namespace).unwrap_or_default()
    }

    pub(super) fn template_write(&self, workload: &ObjectRef) -> Option<TemplateWrite> {
        self.consumers.iter().find_map(|cache| cache.get(workload))?.template_write
    }

    /// The Secrets, or the ConfigMaps, that exist in `namespace`.
    pub(super) fn sources_in(&self, kind: Kind, namespace: &str) -> Vec<ObjectRef> {
        self.sources(kind).in_namespace(namespace).into_iter().map(|(object, _)| object).collect()
    }

    /// The `resourceVersion` that the watch last saw of a Secret or ConfigMap.
    pub(crate) fn version_of(&self, source: &ObjectRef) -> Option<Arc<String>> {
        self.sources(source.kind).get(source)
    }

    fn sources(&self, kind: Kind) -> &ResourceVersionCache {
        if kind == Kind::Secret { &self.secrets } else { &self.config_maps }
    }
}

/// Each summary is made from the one before it, so the watch has a reference to its own cache.
fn watch_consumers(context: &Context, kind: Kind) -> Arc<SummaryCache<ConsumerSummary>> {
    let Context { client, index, settings, .. } = context;
    let honours_reloader = settings.on_change.reloader_annotations;
    Arc::new_cyclic(|cache: &Weak<SummaryCache<ConsumerSummary>>| {
        let (cache, notifier) = (cache.clone(), index.clone());
        let summarize = move |UntypedConsumer(consumer)| {
            let object = kind.object(&consumer.metadata);
            notifier.notify(progress_topic(&object));
            let previous = cache.upgrade().and_then(|cache| cache.get(&object));
            Some(ConsumerSummary::of(kind, consumer, previous.as_deref(), honours_reloader))
        };
        SummaryCache::watch(
            client,
            index,
            kind,
            context.scope(),
            summarize,
            ConsumerSummary::topics,
        )
    })
}
