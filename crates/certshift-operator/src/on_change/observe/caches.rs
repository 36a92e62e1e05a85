//! The watches that all consumers share.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use certshift_core::Problem;
use certshift_kube::annotations::{FINGERPRINT, NUDGING, ON_CHANGE};
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::watch::{SummaryCache, WatchMonitor};
use certshift_kube::{Kind, ListFilter, ObjectRef};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Consumer;
use crate::context::{Context, ResourceVersionCache};
use crate::delivery::{NamespaceDefaults, RELOADER_DOMAIN};

pub(crate) struct OnChangeCaches {
    secrets: Arc<ResourceVersionCache>,
    config_maps: ResourceVersionCache,
    /// Only the Namespaces that set a default are kept.
    namespaces: SummaryCache<NamespaceDefaults>,
    /// There is one cache for each kind of consumer.
    consumers: Vec<SummaryCache<ConsumerSummary>>,
    keda_authentications: Vec<ResourceVersionCache>,
}

/// All that is kept of a workload or KEDA object.
#[derive(PartialEq)]
struct ConsumerSummary {
    /// Whether it has an annotation of certshift's or, if they count, of Reloader's.
    is_annotated: bool,
    /// A hash that changes with its annotations and its spec, but not with its status or its scale.
    change_hash: u64,
}

/// A consumer of any kind. Its spec is only hashed, so it needs no type.
#[derive(Default, Deserialize)]
#[serde(default)]
struct UntypedConsumer {
    metadata: ObjectMeta,
    spec: Map<String, Value>,
}

impl OnChangeCaches {
    pub(crate) fn start(context: &Context, secrets: Arc<ResourceVersionCache>) -> Self {
        let honours_reloader = context.settings.on_change.reloader_annotations;
        let summarize = move |consumer| Some(ConsumerSummary::of(&consumer, honours_reloader));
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
            consumers: Consumer::kinds()
                .map(|kind| context.watch(kind, context.scope(), summarize))
                .collect(),
            keda_authentications: authentications
                .into_iter()
                .map(|kind| context.watch_versions(kind, context.scope()))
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

    /// Waits until the first lists of Secrets and ConfigMaps have finished or failed.
    pub(crate) async fn wait_for_first_lists(&self) {
        for cache in [&*self.secrets, &self.config_maps] {
            let _ = cache.monitor.require_synced().await;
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
        let with_default: BTreeSet<_> =
            self.namespaces.all().into_iter().map(|(it, _)| it.name).collect();
        let is_opted_in = |object: &ObjectRef, summary: &ConsumerSummary| {
            summary.is_annotated || with_default.contains(&object.namespace)
        };
        self.consumers
            .iter()
            .flat_map(|cache| cache.matching(is_opted_in))
            .map(|(object, _)| object)
            .collect()
    }

    pub(crate) fn defaults_of(&self, namespace: &ObjectRef) -> Arc<NamespaceDefaults> {
        self.namespaces.get(namespace).unwrap_or_default()
    }

    /// The Secrets, or the ConfigMaps, that exist in `namespace`.
    pub(crate) fn sources_in(&self, kind: Kind, namespace: &str) -> Vec<ObjectRef> {
        let cache = if kind == Kind::Secret { &*self.secrets } else { &self.config_maps };
        cache
            .matching(|object, _| object.namespace == namespace)
            .into_iter()
            .map(|(object, _)| object)
            .collect()
    }
}

impl ConsumerSummary {
    fn of(UntypedConsumer { metadata, spec }: &UntypedConsumer, honours_reloader: bool) -> Self {
        let template = spec
            .get("template")
            .and_then(|template| ObjectMeta::deserialize(template.get("metadata")?).ok());
        let mut names =
            [metadata].into_iter().chain(&template).flat_map(|it| it.annotations().keys());
        let is_annotated = names.any(|name| {
            [ON_CHANGE, FINGERPRINT, NUDGING].contains(&name.as_str())
                || (honours_reloader && name.contains(RELOADER_DOMAIN))
        });
        let mut hasher = DefaultHasher::new();
        (metadata.uid(), metadata.annotations()).hash(&mut hasher);
        spec.iter()
            .filter(|(name, _)| *name != "replicas")
            .for_each(|field| field.hash(&mut hasher));
        Self { is_annotated, change_hash: hasher.finish() }
    }
}
