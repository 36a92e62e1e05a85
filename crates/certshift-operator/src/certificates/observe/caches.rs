//! The watches that all `ServiceCertificate`s share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use certshift_files::lock;
use certshift_kube::annotations::{ROTATE, STATE_LABEL};
use certshift_kube::objects::{InjectableObject, InjectionTarget, ObjectMetaExt, PodSummary};
use certshift_kube::service_certificate::ServiceCertificate;
use certshift_kube::watch::{SummaryCache, WatchMonitor};
use certshift_kube::{Kind, ListFilter, ObjectRef};
use jiff::Timestamp;

use crate::context::{Context, ResourceVersionCache};

pub(crate) struct CertificateCaches {
    pub(crate) resources: SummaryCache<ServiceCertificateSummary>,
    /// There is one cache for each kind that holds caBundles.
    pub(super) targets: [SummaryCache<Vec<InjectionTarget>>; 4],
    state_secrets: ResourceVersionCache,
    /// Pods are watched only in the namespaces that have a `ServiceCertificate`.
    pods: Mutex<HashMap<String, Weak<SummaryCache<PodSummary>>>>,
}

/// What the cache keeps of a `ServiceCertificate`.
#[derive(PartialEq)]
pub(crate) struct ServiceCertificateSummary {
    /// The Secret and the Services that it names, which no other resource may manage.
    pub(crate) objects: Vec<ObjectRef>,
    pub(crate) created: Timestamp,
    /// Whether the operator has begun to work on it.
    pub(crate) has_phase: bool,
    // The rest is here so that the summary changes, and the reconciler wakes, at each edit by a user.
    uid: String,
    generation: i64,
    rotate_request: Option<String>,
}

impl CertificateCaches {
    pub(crate) fn start(context: &Context) -> Self {
        let targets_of =
            |object: InjectableObject| Some(object.targets()).filter(|all| !all.is_empty());
        let (label, value) = STATE_LABEL;
        let own_secrets =
            ListFilter::within(Some(&context.state_namespace)).labels(format!("{label}={value}"));
        Self {
            targets: InjectableObject::KINDS
                .map(|kind| context.watch(kind, ListFilter::default(), targets_of)),
            resources: context.watch(Kind::ServiceCertificate, context.scope(), |resource| {
                Some(ServiceCertificateSummary::of(&resource))
            }),
            state_secrets: context.watch_versions(Kind::Secret, own_secrets),
            pods: Mutex::default(),
        }
    }

    pub(crate) fn monitors(&self) -> Vec<WatchMonitor> {
        let targets = self.targets.iter().map(|cache| &cache.monitor);
        targets.chain([&self.resources.monitor, &self.state_secrets.monitor]).cloned().collect()
    }

    /// The watch ends when the last reconciler of that namespace drops it.
    pub(crate) fn watch_pods(
        &self,
        context: &Context,
        namespace: &str,
    ) -> Arc<SummaryCache<PodSummary>> {
        let mut caches = lock(&self.pods);
        caches.retain(|_, cache| cache.strong_count() > 0);
        caches.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            let unfinished = |pod: PodSummary| (!pod.has_finished).then_some(pod);
            let cache =
                Arc::new(context.watch(Kind::Pod, ListFilter::within(Some(namespace)), unfinished));
            caches.insert(namespace.to_owned(), Arc::downgrade(&cache));
            cache
        })
    }

    /// Every caBundle in the cluster, whatever it calls.
    pub(crate) fn all_targets(&self) -> Vec<InjectionTarget> {
        let objects = self.targets.iter().flat_map(SummaryCache::all);
        objects.flat_map(|(_, targets)| targets.to_vec()).collect()
    }
}

impl ServiceCertificateSummary {
    fn of(resource: &ServiceCertificate) -> Self {
        let metadata = &resource.metadata;
        let services = resource
            .spec
            .services
            .iter()
            .map(|each| Kind::Service.named(metadata.namespace(), &each.name));
        Self {
            objects: [resource.secret()].into_iter().chain(services).collect(),
            created: metadata.created(),
            has_phase: resource.status.phase.is_some(),
            uid: metadata.uid().to_owned(),
            generation: metadata.generation(),
            rotate_request: metadata.annotation(ROTATE).map(str::to_owned),
        }
    }
}
