//! Fills an authority's [`Observation`]. What was read once is kept until a watch shows a change.

use std::sync::Arc;
use std::time::Duration;

use crate::x509::fingerprints;
use certshift_core::Problem;
use certshift_kube::cluster_authority::{
    CertManagerSpec, ClusterAuthority, ClusterAuthorityStatus,
};
use certshift_kube::objects::{InjectionTarget, SecretOrConfigMap};
use certshift_kube::watch::{Subscription, WatchHealth};
use certshift_kube::{ApiError, Kind, ObjectRef};

use super::caches::{AuthorityCaches, CertManagerCaches};
use super::cert_manager::{IssuerSecret, ManagedCertificate};
use super::observation::{CaBundle, FoundIssuer, IssuerObservation, Observation};
use super::state::AuthorityState;
use crate::certificates::{Claim, SharedByCertificates};
use crate::reconcile::{ReadFrom, gap_of};

const DEFAULT_ISSUER_NAMESPACE: &str = "cert-manager";
/// A first list of cert-manager's objects that takes longer than this holds up no renewal.
const MAX_LIST_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Reader {
    object: ObjectRef,
    shared: Arc<SharedByCertificates>,
    caches: Arc<AuthorityCaches>,
    pub(super) subscription: Subscription,
    pub(super) last_resource: Option<Arc<ClusterAuthority>>,
    last_state: Option<Arc<AuthorityState>>,
    last_issuer_secret: Option<Arc<IssuerSecret>>,
    last_ca_bundles: Arc<[CaBundle]>,
}

impl Reader {
    pub(super) fn new(
        object: ObjectRef,
        shared: Arc<SharedByCertificates>,
        caches: Arc<AuthorityCaches>,
    ) -> Self {
        let subscription = shared.context.index.subscription();
        Self {
            object,
            shared,
            caches,
            subscription,
            last_resource: None,
            last_state: None,
            last_issuer_secret: None,
            last_ca_bundles: Arc::default(),
        }
    }

    /// Notes a status that was written, which no watch shows.
    pub(super) fn set_status(&mut self, status: ClusterAuthorityStatus) {
        if let Some(resource) = &mut self.last_resource {
            Arc::make_mut(resource).status = status;
        }
    }

    /// Returns `None` if the resource is gone. The state is read last, so a deposed leader that sees
    /// a newer write of any other object also sees the newer state.
    pub(super) async fn observe(&mut self, from: ReadFrom) -> Result<Option<Observation>, Problem> {
        let (shared, name) = (self.shared.clone(), self.object.name.clone());
        let Some(resource) = self.read_resource(from).await? else { return Ok(None) };
        // With only part of either list, a phase could end with nobody to hold it.
        self.caches.namespaces.monitor.require_synced().await?;
        shared.caches.resources.monitor.require_synced().await?;
        self.subscription.subscribe(&Kind::Namespace.all_in(""));
        self.subscription.subscribe(Claim::members_topic(&name));
        let issuer = match &resource.spec.cert_manager {
            Some(spec) => Some(self.read_issuer(spec, from).await),
            None => None,
        };
        let state = self.read_state(from).await?;
        let members = shared.caches.resources.with_topic(Claim::members_topic(&name));
        Ok(Some(Observation {
            resource,
            state,
            namespaces: self.caches.namespaces.all(),
            members: members.into_iter().map(|(object, _)| object).collect(),
            reports: shared.caches.shared_cas.reports(&name, &self.subscription),
            issuer,
        }))
    }

    async fn read_resource(
        &mut self,
        from: ReadFrom,
    ) -> Result<Option<Arc<ClusterAuthority>>, ApiError> {
        let has_changed = self.subscription.take_change(&self.object);
        if has_changed || from == ReadFrom::ApiServer || self.last_resource.is_none() {
            self.last_resource = None;
            self.last_resource = self.shared.context.client.get(&self.object).await?.map(Arc::new);
        }
        Ok(self.last_resource.clone())
    }

    async fn read_state(&mut self, from: ReadFrom) -> Result<Arc<AuthorityState>, ApiError> {
        let SharedByCertificates { context, caches, .. } = &*self.shared;
        let object = AuthorityState::object_for(&context.state_namespace, &self.object.name);
        self.subscription.subscribe(&object);
        let version = caches.state_secrets.get(&object).and_then(|summary| summary.version.clone());
        let known = self.last_state.as_ref().filter(|state| state.version == version);
        if let Some(state) = known.filter(|_| from.may_use(&caches.state_secrets.monitor)) {
            return Ok(state.clone());
        }
        let stored: Option<SecretOrConfigMap> = context.client.get(&object).await?;
        Ok(self.last_state.insert(Arc::new(AuthorityState::new(object, stored.as_ref()))).clone())
    }

    async fn read_issuer(&mut self, spec: &CertManagerSpec, from: ReadFrom) -> IssuerObservation {
        let all_caches = self.caches.clone();
        let caches = all_caches.cert_manager(&self.shared.context);
        let lists = async {
            tokio::join!(
                caches.certificates.monitor.require_synced(),
                caches.issuers.monitor.require_synced()
            )
        };
        let _ = tokio::time::timeout(MAX_LIST_WAIT, lists).await;
        let object = Kind::ClusterIssuer.named("", &spec.cluster_issuer);
        let topic = ManagedCertificate::issued_by(&object.name);
        self.subscription.subscribe(&object);
        self.subscription.subscribe(topic);
        let namespace = spec.namespace.as_deref().unwrap_or(DEFAULT_ISSUER_NAMESPACE);
        let found = self
            .find_issuer(caches, &object, namespace, from)
            .await
            .unwrap_or_else(FoundIssuer::Unreadable);
        let certificates = caches.certificates.with_topic(topic);
        IssuerObservation { object, found, certificates, ca_bundles: self.ca_bundles() }
    }

    /// They are parsed again only after a change.
    fn ca_bundles(&mut self) -> Arc<[CaBundle]> {
        let caches = &self.shared.caches.targets;
        let changes =
            caches.iter().filter(|it| self.subscription.take_change(&it.monitor.kind.all_in("")));
        if changes.count() > 0 {
            let objects: Vec<_> = caches.iter().flat_map(|cache| cache.all()).collect();
            let targets = objects.iter().flat_map(|(_, targets)| targets.iter());
            let summary = |it: &InjectionTarget| CaBundle {
                name: it.to_string(),
                cas: fingerprints(&it.authorities()),
            };
            self.last_ca_bundles = targets.map(summary).collect();
        }
        self.last_ca_bundles.clone()
    }

    async fn find_issuer(
        &mut self,
        caches: &CertManagerCaches,
        issuer: &ObjectRef,
        namespace: &str,
        from: ReadFrom,
    ) -> Result<FoundIssuer, Problem> {
        let monitors = [&caches.certificates.monitor, &caches.issuers.monitor];
        let targets = self.shared.caches.targets.iter().map(|cache| &cache.monitor);
        if let Some(gap) = monitors.into_iter().chain(targets).find_map(gap_of) {
            return Err(gap);
        } else if monitors.iter().any(|it| it.health() == WatchHealth::Absent) {
            return Ok(FoundIssuer::NotInstalled);
        }
        let Some(issuer) = caches.issuers.get(issuer) else { return Ok(FoundIssuer::Missing) };
        let Some(name) = issuer.secret_name() else { return Ok(FoundIssuer::NoCaIssuer) };
        let object = Kind::Secret.named(namespace, name);
        let writers = ManagedCertificate::writers_of(&object);
        self.subscription.subscribe(&object);
        self.subscription.subscribe(writers);

        let SharedByCertificates { context, caches: common, .. } = &*self.shared;
        let known = self.last_issuer_secret.as_ref().and_then(|it| it.version.as_ref());
        if !from.may_use(&common.secrets.monitor) || common.secrets.get(&object).as_deref() != known
        {
            let stored: Option<SecretOrConfigMap> = context.client.get(&object).await?;
            self.last_issuer_secret = stored.map(|it| Arc::new(IssuerSecret::from(&it)));
        }
        let written_for = caches.certificates.with_topic(writers).pop().map(|(object, _)| object);
        Ok(FoundIssuer::Ca { object, secret: self.last_issuer_secret.clone(), written_for })
    }
}
