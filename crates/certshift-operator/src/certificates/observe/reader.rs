//! Fills an [`Observation`]. What was read once is kept until a watch shows that it has changed, so
//! a certificate at rest makes no request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::Problem;
use certshift_kube::objects::{
    InjectableObject, InjectionTarget, ObjectMetaExt, PodSummary, SecretOrConfigMap, ServiceExt,
    ServiceSummary,
};
use certshift_kube::service_certificate::{ServiceCertificate, ServiceCertificateStatus};
use certshift_kube::watch::Subscription;
use certshift_kube::{ApiError, Kind, ObjectRef};

use super::caches::{CertificateCaches, callers_of};
use crate::certificate_secret::CertificateSecret;
use crate::certificates::claim::Claim;
use crate::certificates::observation::{NamespaceIdentity, Observation, Target};
use crate::certificates::state::StateSecret;
use crate::context::Context;
use crate::pod_evidence::{PodFacts, behind, users_of};
use crate::reconcile::{ReadFrom, gap_of};

/// Everything is read again this often, in case a watch has missed a change.
const RESYNC_INTERVAL: Duration = Duration::from_secs(3600);
/// A first list that takes longer than this no longer holds a reconcile up.
const MAX_LIST_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Reader {
    object: ObjectRef,
    context: Arc<Context>,
    caches: Arc<CertificateCaches>,
    subscription: Arc<Subscription>,
    last: LastRead,
    last_resync: Instant,
}

#[derive(Default)]
struct LastRead {
    resource: Option<Arc<ServiceCertificate>>,
    namespace: Option<NamespaceIdentity>,
    secret: Option<Arc<CertificateSecret>>,
    state: Option<Arc<StateSecret>>,
}

impl Reader {
    pub(crate) fn new(
        object: ObjectRef,
        context: Arc<Context>,
        caches: Arc<CertificateCaches>,
        subscription: Arc<Subscription>,
    ) -> Self {
        let (last, last_resync) = (LastRead::default(), Instant::now());
        Self { object, context, caches, subscription, last, last_resync }
    }

    /// Gives the watches a moment for their first lists.
    pub(crate) async fn wait_for_lists(&self) {
        let caches = &self.caches;
        let pods = caches.pods.of(&self.context, &self.object.namespace);
        let targets = caches.targets.iter().map(|cache| &cache.monitor);
        let all = async {
            for monitor in targets.chain([&caches.services.monitor, &pods.monitor]) {
                let _ = monitor.require_synced().await;
            }
        };
        let _ = tokio::time::timeout(MAX_LIST_WAIT, all).await;
    }

    pub(crate) fn last_resource(&self) -> Option<Arc<ServiceCertificate>> {
        self.last.resource.clone()
    }

    /// Notes a status that was written, which no watch shows.
    pub(crate) fn set_status(&mut self, status: ServiceCertificateStatus) {
        if let Some(resource) = &mut self.last.resource {
            Arc::make_mut(resource).status = status;
        }
    }

    /// Returns `None` if the resource is gone. The state Secret is read last, so a deposed leader
    /// that sees a newer write of any other object also sees the newer state.
    pub(crate) async fn observe<'a>(
        &mut self,
        mut from: ReadFrom,
        pod_facts: &'a PodFacts,
    ) -> Result<Option<Observation<'a>>, Problem> {
        if self.last_resync.elapsed() > RESYNC_INTERVAL {
            (from, self.last_resync) = (ReadFrom::ApiServer, Instant::now());
        }
        self.caches.resources.monitor.require_synced().await?;
        let Some(resource) = self.read_resource(from).await? else { return Ok(None) };
        let (secret_object, claims) = (resource.secret(), self.claims(&resource));
        if self.last.namespace.is_none()
            && (from == ReadFrom::ApiServer || resource.status.phase.is_none())
        {
            self.last.namespace = self.read_namespace(&resource).await?;
        }
        let secret = self.read_secret(&secret_object, from).await?;
        let service_objects = service_objects(&resource, secret.as_deref());
        let mut target_gaps = Vec::new();
        let callers = self.callers(&resource, secret.as_deref(), &service_objects);
        let targets = self.read_targets(callers, from, &mut target_gaps).await;
        let mut pod_gaps = Vec::new();
        let services = self.read_services(&service_objects, &mut pod_gaps).await;
        let pods = self.pods(&secret_object, &services, &mut pod_gaps);
        let state = self.read_state(&secret_object, from).await?;
        let authority = resource.authority_name().map(|name| {
            self.caches.shared_cas.view(name, &self.object.namespace, &self.subscription)
        });

        let version = secret.as_ref().and_then(|it| it.metadata.resource_version.as_deref());
        let restart_stamps = self
            .context
            .certificate_needs
            .restart_stamps(&secret_object, version.unwrap_or_default());
        Ok(Some(Observation {
            resource,
            claims,
            namespace: self.last.namespace.clone(),
            authority,
            secret,
            state,
            targets,
            target_gaps,
            services,
            pods,
            pod_gaps,
            pod_facts,
            restart_stamps,
        }))
    }

    async fn read_resource(
        &mut self,
        from: ReadFrom,
    ) -> Result<Option<Arc<ServiceCertificate>>, ApiError> {
        let has_changed = self.subscription.take_change(&self.object);
        if has_changed || from == ReadFrom::ApiServer || self.last.resource.is_none() {
            let old = self.last.resource.take();
            let mut resource: Option<ServiceCertificate> =
                self.context.client.get(&self.object).await?;
            if let Some(ServiceCertificate { metadata, .. }) = &mut resource {
                metadata.managed_fields = None;
                if old.is_none_or(|old| old.metadata.uid != metadata.uid) {
                    self.last = LastRead::default();
                }
            }
            self.last.resource = resource.map(Arc::new);
        }
        Ok(self.last.resource.clone())
    }

    /// Follows the claims from one resource to the next, since one that loses blocks no other.
    fn claims(&self, resource: &ServiceCertificate) -> Vec<(ObjectRef, Arc<Claim>)> {
        let own = Arc::new(Claim::of(resource));
        let mut unvisited = vec![own.clone()];
        let mut claims = BTreeMap::from([(self.object.clone(), own)]);
        let mut visited = BTreeSet::new();
        while let Some(claim) = unvisited.pop() {
            for topic in claim.objects().map(Claim::topic).filter(|topic| visited.insert(*topic)) {
                self.subscription.subscribe(topic);
                for (object, other) in self.caches.resources.with_topic(topic) {
                    claims.entry(object).or_insert_with(|| unvisited.push_mut(other).clone());
                }
            }
        }
        claims.into_iter().collect()
    }

    /// Only a new resource cannot do without it, since only that can be in a Namespace that was made again.
    async fn read_namespace(
        &self,
        resource: &ServiceCertificate,
    ) -> Result<Option<NamespaceIdentity>, ApiError> {
        let object = Kind::Namespace.named("", &self.object.namespace);
        match self.context.client.get_metadata(&object).await {
            Err(error) if error.is_forbidden() || resource.status.phase.is_some() => Ok(None),
            found => Ok(found?
                .map(|it| NamespaceIdentity { uid: it.uid().to_owned(), created: it.created() })),
        }
    }

    async fn read_secret(
        &mut self,
        object: &ObjectRef,
        from: ReadFrom,
    ) -> Result<Option<Arc<CertificateSecret>>, ApiError> {
        self.subscription.subscribe(object);
        let cache = &self.caches.secrets;
        let known = self.last.secret.as_ref().and_then(|it| it.metadata.resource_version.as_ref());
        if !from.may_use(&cache.monitor) || cache.get(object).as_deref() != known {
            let secret: Option<SecretOrConfigMap> = self.context.client.get(object).await?;
            self.last.secret = secret.map(|secret| Arc::new(CertificateSecret::from(&secret)));
        }
        Ok(self.last.secret.clone())
    }

    async fn read_state(
        &mut self,
        secret: &ObjectRef,
        from: ReadFrom,
    ) -> Result<Arc<StateSecret>, ApiError> {
        let object = StateSecret::object_for(&self.context.state_namespace, secret);
        self.subscription.subscribe(&object);
        let cache = &self.caches.state_secrets;
        let version = cache.get(&object).and_then(|summary| summary.version.clone());
        let known = self.last.state.as_ref().filter(|state| state.version == version);
        if let Some(state) = known.filter(|_| from.may_use(&cache.monitor)) {
            return Ok(state.clone());
        }
        let stored: Option<SecretOrConfigMap> = self.context.client.get(&object).await?;
        Ok(self.last.state.insert(Arc::new(StateSecret::new(object, stored.as_ref()))).clone())
    }

    /// Returns the test for a target that concerns this certificate, and the cached objects that
    /// have one. A leaf that may be adopted can be for any name, so all objects are searched for it.
    fn callers<'a>(
        &self,
        resource: &ServiceCertificate,
        secret: Option<&'a CertificateSecret>,
        services: &'a BTreeSet<ObjectRef>,
    ) -> Callers<impl Fn(&InjectionTarget) -> bool + use<'a>> {
        let may_adopt = resource.spec.adopt == Some(true) && resource.spec.external.is_none();
        let foreign_leaf = secret.filter(|_| may_adopt).and_then(|secret| {
            let written = secret.write_record.as_ref().and_then(|record| record.leaf);
            secret.chain.first().filter(|leaf| Some(leaf.fingerprint()) != written)
        });
        let is_wanted = move |target: &InjectionTarget| {
            !target.skips_verification
                && (target.service().is_some_and(|(service, _)| services.contains(service))
                    || foreign_leaf.is_some_and(|leaf| leaf.is_for_host(&target.server_name())))
        };
        services.iter().for_each(|service| self.subscription.subscribe(callers_of(service)));
        let mut objects = BTreeMap::new();
        for cache in &self.caches.targets {
            if foreign_leaf.is_some() {
                objects.extend(cache.matching(|_, targets| targets.iter().any(is_wanted)));
            } else {
                objects.extend(services.iter().flat_map(|it| cache.with_topic(callers_of(it))));
            }
        }
        Callers { objects, is_wanted }
    }

    /// An object that cannot be read is taken from the cache, and its problem is added to `gaps`.
    async fn read_targets(
        &self,
        callers: Callers<impl Fn(&InjectionTarget) -> bool>,
        from: ReadFrom,
        gaps: &mut Vec<Problem>,
    ) -> Vec<Target> {
        gaps.extend(self.caches.targets.iter().filter_map(|cache| gap_of(&cache.monitor)));
        let mut targets = Vec::new();
        for (object, cached) in callers.objects {
            let mut found = cached.to_vec();
            if from == ReadFrom::ApiServer {
                match self.context.client.get::<InjectableObject>(&object).await {
                    Ok(fresh) => found = fresh.map(|it| it.targets()).unwrap_or_default(),
                    Err(error) => gaps.push(error.into()),
                }
            }
            targets.extend(found.into_iter().filter(&callers.is_wanted).map(Target::from));
        }
        targets
    }

    async fn read_services(
        &self,
        objects: &BTreeSet<ObjectRef>,
        gaps: &mut Vec<Problem>,
    ) -> Vec<Arc<ServiceSummary>> {
        let (cache, mut services) = (&self.caches.services, Vec::new());
        for object in objects {
            self.subscription.subscribe(object);
            let mut found = cache.get(object);
            if !ReadFrom::Cache.may_use(&cache.monitor) {
                match self.context.client.get(object).await {
                    Ok(fresh) => found = fresh.map(Arc::new),
                    Err(error) => gaps.push(error.into()),
                }
            }
            services.extend(found);
        }
        services
    }

    fn pods(
        &self,
        secret: &ObjectRef,
        services: &[Arc<ServiceSummary>],
        gaps: &mut Vec<Problem>,
    ) -> Vec<Arc<PodSummary>> {
        let cache = self.caches.pods.of(&self.context, &self.object.namespace);
        gaps.extend(gap_of(&cache.monitor));
        let selected = services.iter().filter_map(|service| behind(service, &cache));
        let mut pods = BTreeMap::new();
        for topic in selected.chain([users_of(secret)]) {
            self.subscription.subscribe(topic);
            pods.extend(cache.with_topic(topic));
        }
        let is_consumer =
            |pod: &Arc<PodSummary>| pod.uses(secret) || services.iter().any(|it| it.selects(pod));
        pods.into_values().filter(is_consumer).collect()
    }
}

struct Callers<F> {
    objects: BTreeMap<ObjectRef, Arc<Vec<InjectionTarget>>>,
    is_wanted: F,
}

/// The Services of the spec, and those that the stored leaf still has a name for.
fn service_objects(
    resource: &ServiceCertificate,
    secret: Option<&CertificateSecret>,
) -> BTreeSet<ObjectRef> {
    let namespace = resource.metadata.namespace();
    let own =
        secret.filter(|secret| secret.write_record.is_some() && resource.spec.external.is_none());
    let in_leaf = own.into_iter().flat_map(|secret| secret.service_names(namespace));
    let in_spec = resource.spec.services.iter().map(|service| service.name.as_str());
    in_spec.chain(in_leaf).map(|name| Kind::Service.named(namespace, name)).collect()
}
