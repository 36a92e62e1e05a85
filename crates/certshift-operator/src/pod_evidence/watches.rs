//! Watches the Pods of the namespaces that have a certificate or a bundle, and no others.
//!
//! A few namespaces get a watch each. Many share one watch of the whole cluster, because each watch
//! costs a connection and a request every minute.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use certshift_files::lock;
use certshift_kube::objects::{PodSummary, ServiceSummary};
use certshift_kube::watch::{SummaryCache, Topic, WatchHealth};
use certshift_kube::{Kind, ListFilter, ObjectRef};

use crate::context::Context;

const MAX_NAMESPACE_WATCHES: usize = 16;

type PodCache = Arc<SummaryCache<PodSummary>>;

#[derive(Default)]
pub(crate) struct PodWatches(Mutex<Watches>);

#[derive(Default)]
struct Watches {
    wanted_by: BTreeMap<ObjectRef, BTreeSet<String>>,
    /// The namespaces that anything wants.
    wanted: BTreeSet<String>,
    by_namespace: BTreeMap<String, PodCache>,
    shared: Option<SharedWatch>,
    /// It takes the place of `shared` once its first list is done.
    next_shared: Option<SharedWatch>,
}

/// A watch of all Pods, which keeps only those of some namespaces.
struct SharedWatch {
    namespaces: Arc<BTreeSet<String>>,
    cache: PodCache,
}

impl PodWatches {
    /// Says which namespaces `owner` needs, and ends the watches that nothing needs.
    pub(crate) fn set_namespaces(&self, owner: &ObjectRef, namespaces: BTreeSet<String>) {
        let mut watches = lock(&self.0);
        watches.wanted_by.insert(owner.clone(), namespaces);
        watches.wanted_by.retain(|_, namespaces| !namespaces.is_empty());
        let wanted: BTreeSet<_> = watches.wanted_by.values().flatten().cloned().collect();
        watches.by_namespace.retain(|namespace, _| wanted.contains(namespace));
        watches.shared.take_if(|shared| shared.namespaces.is_disjoint(&wanted));
        watches.next_shared.take_if(|shared| shared.namespaces.is_disjoint(&wanted));
        watches.wanted = wanted;
    }

    /// The cache that has the Pods of `namespace`. Its watch may have only just begun.
    pub(crate) fn of(&self, context: &Context, namespace: &str) -> PodCache {
        let watches = &mut *lock(&self.0);
        let is_synced = |next: &mut SharedWatch| next.cache.monitor.health() == WatchHealth::Synced;
        if let Some(next) = watches.next_shared.take_if(is_synced) {
            watches.by_namespace.retain(|namespace, _| !next.namespaces.contains(namespace));
            watches.shared = Some(next);
        }
        let covering = |shared: &Option<SharedWatch>| {
            shared
                .as_ref()
                .filter(|it| it.namespaces.contains(namespace))
                .map(|it| it.cache.clone())
        };
        let own = watches.by_namespace.get(namespace).cloned();
        if let Some(cache) = covering(&watches.shared).or(own).or(covering(&watches.next_shared)) {
            return cache;
        }

        let covered = watches.shared.as_ref().map(|shared| &shared.namespaces);
        let uncovered =
            watches.wanted.iter().filter(|it| covered.is_none_or(|all| !all.contains(*it)));
        if watches.next_shared.is_some() || uncovered.count() <= MAX_NAMESPACE_WATCHES {
            let cache = watch(context, ListFilter::within(Some(namespace)), |_| true);
            watches.by_namespace.insert(namespace.to_owned(), cache.clone());
            return cache;
        }
        watches.wanted.insert(namespace.to_owned());
        let namespaces = Arc::new(watches.wanted.clone());
        let kept = namespaces.clone();
        let cache =
            watch(context, context.scope(), move |pod| kept.contains(&pod.object.namespace));
        watches.next_shared = Some(SharedWatch { namespaces, cache: cache.clone() });
        cache
    }
}

/// The topic of the Pods that use the Secret or ConfigMap `source`.
pub(crate) fn users_of(source: &ObjectRef) -> Topic {
    Topic::of(("pods that use", source))
}

/// A topic that every Pod behind `service` belongs to: that of its rarest label.
pub(crate) fn behind(service: &ServiceSummary, pods: &SummaryCache<PodSummary>) -> Option<Topic> {
    let topics = service.selector.iter().map(|label| labelled(&service.object.namespace, label));
    topics.min_by_key(|topic| pods.count(*topic))
}

fn labelled(namespace: &str, label: (&String, &String)) -> Topic {
    Topic::of(("pods labelled", namespace, label))
}

fn watch(
    context: &Context,
    filter: ListFilter,
    is_wanted: impl Fn(&PodSummary) -> bool + Send + Sync + 'static,
) -> PodCache {
    let summarize = move |pod: PodSummary| (!pod.has_finished && is_wanted(&pod)).then_some(pod);
    let topics_of = |pod: &PodSummary| {
        let used =
            pod.references.iter().filter(|it| !it.is_cluster_ca()).map(|it| users_of(&it.source));
        used.chain(pod.labels.iter().map(|it| labelled(&pod.object.namespace, it))).collect()
    };
    let Context { client, index, .. } = context;
    Arc::new(SummaryCache::watch(client, index, Kind::Pod, filter, summarize, topics_of))
}
