//! Finds the Pods of one namespace that ask for evictions, and fingerprints what each of them uses.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use certshift_core::Problem;
use certshift_kube::annotations::FINGERPRINT;
use certshift_kube::objects::{
    DataReference, ObjectMetaExt, PodSummary, SecretOrConfigMap, StringMap, Workload,
};
use certshift_kube::watch::{Subscription, SummaryCache, WatchMonitor};
use certshift_kube::{Kind, ObjectRef};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::observation::{Input, ObservedPod};
use crate::context::Context;
use crate::delivery::{
    CertificateNeedsMap, OnChangePolicy, PolicyAnnotations, RequiredAction, mentions_evict,
    policy_annotations,
};
use crate::on_change::fingerprint::FingerprintKey;
use crate::on_change::observe::{CERTIFICATE_KEY, SharedReaders, expiry_of};
use crate::pod_evidence::PodWatches;
use crate::reconcile::ReconcileError;

pub(super) struct EvictionCaches {
    /// The Pods whose own annotations ask for evictions, in all namespaces.
    annotated_pods: SummaryCache<()>,
    /// The annotations of the workloads that have a policy, with one cache for each kind.
    workloads: [SummaryCache<StringMap>; 4],
    pub(super) pods: PodWatches,
}

pub(super) struct Observer {
    pub(super) subscription: Subscription,
    /// A Pod's inputs are kept until it or one of its sources changes, so a namespace at rest
    /// makes no request, and no Secret's content stays in memory.
    known: BTreeMap<String, (Versions, Vec<Input>)>,
}

/// The references of a Pod that ask for evictions, each with its source's `resourceVersion`.
type Versions = Vec<(DataReference, Option<Arc<String>>)>;

impl EvictionCaches {
    pub(super) fn start(context: &Context) -> Self {
        let Context { client, index, .. } = context;
        let of_workload = |it: ObjectMeta| Some(policy_annotations(it)).filter(|it| !it.is_empty());
        let of_pod = |it: ObjectMeta| mentions_evict(it.annotations()).then_some(());
        Self {
            annotated_pods: SummaryCache::watch_metadata(
                client,
                index,
                Kind::Pod,
                context.scope(),
                of_pod,
            ),
            workloads: Workload::KINDS.map(|kind| {
                SummaryCache::watch_metadata(client, index, kind, context.scope(), of_workload)
            }),
            pods: PodWatches::default(),
        }
    }

    pub(super) fn monitors(&self) -> Vec<WatchMonitor> {
        self.workloads
            .iter()
            .map(|it| &it.monitor)
            .chain([&self.annotated_pods.monitor])
            .cloned()
            .collect()
    }

    pub(super) fn namespaces_that_may_evict(&self) -> impl Iterator<Item = String> {
        let workloads =
            self.workloads.iter().flat_map(|cache| cache.matching(|_, it| mentions_evict(it)));
        let pods = self.annotated_pods.all().into_iter().map(|(object, _)| object);
        workloads.map(|(object, _)| object).chain(pods).map(|object| object.namespace)
    }

    /// Returns `None` if the workload of `pod` has no policy of its own.
    fn workload_annotations(
        &self,
        pod: &PodSummary,
        subscription: &Subscription,
    ) -> Option<Arc<StringMap>> {
        let (kind, name) = pod.workload()?;
        let cache = self.workloads.iter().find(|cache| cache.monitor.kind.name() == kind)?;
        let object = cache.monitor.kind.named(&pod.object.namespace, name);
        subscription.subscribe(&object);
        cache.get(&object)
    }
}

impl Observer {
    pub(super) fn new(context: &Context) -> Self {
        Self { subscription: context.index.subscription(), known: BTreeMap::new() }
    }

    /// Fails while any watch is behind, since a Pod that is not seen could be the last one that is up.
    pub(super) async fn observe(
        &mut self,
        readers: &SharedReaders,
        caches: &EvictionCaches,
        namespace: &ObjectRef,
    ) -> Result<Vec<Result<ObservedPod, Problem>>, ReconcileError> {
        let (context, key) = (&readers.context, readers.key.get(&readers.context).await?);
        let pods = caches.pods.of(context, &namespace.name);
        readers.caches.require_synced().await?;
        for monitor in caches.monitors().iter().chain([&pods.monitor]) {
            monitor.require_synced().await?;
        }
        self.subscription.subscribe(namespace);
        self.subscription.subscribe(&Kind::Pod.all_in(&namespace.name));
        let defaults = readers.caches.defaults_of(namespace);
        let (pods, mut sources, mut observed) =
            (pods.in_namespace(&namespace.name), BTreeMap::new(), Vec::new());
        let uids: BTreeSet<_> = pods.iter().map(|(_, pod)| &pod.uid).collect();
        self.known.retain(|uid, _| uids.contains(uid));
        for (_, pod) in pods {
            let object = caches.workload_annotations(&pod, &self.subscription).unwrap_or_default();
            let annotations = PolicyAnnotations {
                object: &object,
                pod_template: &pod.annotations,
                honours_reloader: context.settings.on_change.reloader_annotations,
                namespace: &defaults,
            };
            let policy = OnChangePolicy::of(&pod.object, annotations).unwrap_or_else(|problem| {
                observed.extend(mentions_evict(&pod.annotations).then_some(Err(problem)));
                None
            });
            let versions = self.versions(readers, &pod, policy.as_ref());
            let inputs = match self.known.remove(&pod.uid).filter(|(known, _)| *known == versions) {
                Some((_, inputs)) => inputs,
                None => read_inputs(readers, &key, &pod, &versions, &mut sources).await?,
            };
            self.known.insert(pod.uid.clone(), (versions, inputs.clone()));
            let with_needs = |input: Input| Input {
                needs: context.certificate_needs.get(&input.source),
                ..input
            };
            observed.push(Ok(ObservedPod {
                // A Pod cannot have started with a Secret that does not exist yet.
                present: key.fingerprint(
                    inputs.iter().filter(|it| !it.is_missing).map(|input| &input.fingerprint),
                ),
                stored: pod.annotations.get(FINGERPRINT).and_then(|it| key.parse(it)),
                inputs: inputs.into_iter().map(with_needs).collect(),
                policy,
                pod,
            }));
        }
        self.subscription.drop_unused();
        Ok(observed)
    }

    fn versions(
        &self,
        readers: &SharedReaders,
        pod: &PodSummary,
        policy: Option<&OnChangePolicy>,
    ) -> Versions {
        // The kubelet adds the cluster's own CA to every Pod, and clients reload it.
        let is_followed = |it: &&DataReference| {
            !it.is_cluster_ca()
                && policy.and_then(|policy| policy.required_action(it, None))
                    == Some(RequiredAction::Evict)
        };
        let with_version = |reference: &DataReference| {
            self.subscription.subscribe(&reference.source);
            self.subscription.subscribe(CertificateNeedsMap::topic(&reference.source));
            (reference.clone(), readers.caches.version_of(&reference.source))
        };
        pod.references.iter().filter(is_followed).map(with_version).collect()
    }
}

/// `sources` are those that were read for the Pods before this one.
async fn read_inputs(
    readers: &SharedReaders,
    key: &FingerprintKey,
    pod: &PodSummary,
    versions: &Versions,
    sources: &mut BTreeMap<ObjectRef, Option<Arc<SecretOrConfigMap>>>,
) -> Result<Vec<Input>, ReconcileError> {
    let mut inputs = Vec::new();
    for (DataReference { source, key: used, is_optional, .. }, _) in versions {
        let data = match sources.entry(source.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(readers.source(source).await?),
        };
        let (data, used, name) = (data.as_deref(), used.as_deref(), source.to_string());
        let is_used = |key: &str| used.is_none_or(|it| it == key);
        let entries: Vec<_> = data
            .into_iter()
            .flat_map(SecretOrConfigMap::entries)
            .filter(|(key, _)| is_used(key))
            .collect();
        let entry =
            |uid| key.entry(uid, &[&name, used.unwrap_or_default()], entries.iter().copied());
        inputs.push(Input {
            fingerprint: entry(&pod.uid),
            content: entry("").content,
            is_missing: !is_optional
                && data.is_none_or(|data| used.is_some_and(|it| !data.has(it))),
            is_immutable: data.is_some_and(|data| data.immutable),
            expires: data
                .filter(|_| is_used(CERTIFICATE_KEY))
                .and_then(|it| expiry_of(source.kind, it)),
            version: data.and_then(|it| it.metadata.resource_version.clone()),
            source: source.clone(),
            needs: None,
        });
    }
    Ok(inputs)
}
