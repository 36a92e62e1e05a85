//! Fills a source's [`Observation`]. What was read once is kept until a watch shows a change.

use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_kube::objects::SecretOrConfigMap;
use certshift_kube::watch::Subscription;
use certshift_kube::{ApiError, Kind, ObjectRef};

use super::observation::{
    BundleConfigMap, Content, FOREIGN_READ_INTERVAL, IssuedSecret, Observation,
};
use crate::authorities::caches::AuthorityCaches;
use crate::certificate_secret::CertificateSecret;
use crate::certificates::{Claim, SharedByCertificates};
use crate::pod_evidence::{PodFacts, users_of};
use crate::reconcile::{ReadFrom, gap_of};
use crate::shared_ca::AuthorityView;

/// A first list that takes longer than this no longer holds a reconcile up.
const MAX_LIST_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Reader {
    /// The ConfigMap, or the Certificate.
    participant: ObjectRef,
    authority: String,
    shared: Arc<SharedByCertificates>,
    caches: Arc<AuthorityCaches>,
    subscription: Arc<Subscription>,
    last_config_map: Option<(Arc<BundleConfigMap>, Instant)>,
    last_secret: Option<Arc<CertificateSecret>>,
}

impl Reader {
    pub(super) fn new(
        participant: ObjectRef,
        authority: &str,
        shared: Arc<SharedByCertificates>,
        caches: Arc<AuthorityCaches>,
        subscription: Arc<Subscription>,
    ) -> Self {
        Self {
            participant,
            authority: authority.to_owned(),
            shared,
            caches,
            subscription,
            last_config_map: None,
            last_secret: None,
        }
    }

    /// Gives the watches a moment for their first lists.
    pub(super) async fn wait_for_lists(&self) {
        let pods = self.shared.caches.pods.of(&self.shared.context, &self.participant.namespace);
        let both = async {
            tokio::join!(
                pods.monitor.require_synced(),
                self.caches.config_maps.monitor.require_synced()
            )
        };
        let _ = tokio::time::timeout(MAX_LIST_WAIT, both).await;
    }

    /// Returns `None` if the authority or the Certificate is gone.
    pub(super) async fn observe<'a>(
        &mut self,
        from: ReadFrom,
        pod_facts: &'a PodFacts,
    ) -> Result<Option<Observation<'a>>, ApiError> {
        self.subscription.subscribe(&self.participant);
        let (source, content) = if self.participant.kind == Kind::ConfigMap {
            (self.participant.clone(), Content::Bundle(self.read_config_map(from).await?))
        } else {
            let Some(issued) = self.read_issued().await? else { return Ok(None) };
            (issued.certificate.secret.clone(), Content::Issued(issued))
        };
        let SharedByCertificates { context, caches, .. } = &*self.shared;
        let Some(ca) = caches.shared_cas.get(&self.authority, &self.subscription) else {
            return Ok(None);
        };
        let cache = caches.pods.of(context, &source.namespace);
        self.subscription.subscribe(users_of(&source));
        let pod_gaps = gap_of(&cache.monitor).into_iter().collect();
        let pods = cache.with_topic(users_of(&source)).into_iter().map(|(_, pod)| pod).collect();
        let version = content.metadata().and_then(|it| it.resource_version.as_deref());
        let restart_stamps =
            context.certificate_needs.restart_stamps(&source, version.unwrap_or_default());
        Ok(Some(Observation { ca, source, content, pods, pod_gaps, pod_facts, restart_stamps }))
    }

    async fn read_config_map(
        &mut self,
        from: ReadFrom,
    ) -> Result<Option<Arc<BundleConfigMap>>, ApiError> {
        let (cache, object) = (&self.caches.config_maps, &self.participant);
        let is_known = |(known, at): &(Arc<BundleConfigMap>, Instant)| match cache.get(object) {
            Some(version) => known.metadata.resource_version.as_ref() == Some(&*version),
            None => {
                known.owner.as_ref() != Some(&self.authority)
                    && at.elapsed() < FOREIGN_READ_INTERVAL
            }
        };
        if !(from.may_use(&cache.monitor) && self.last_config_map.as_ref().is_some_and(is_known)) {
            let stored: Option<SecretOrConfigMap> = self.shared.context.client.get(object).await?;
            self.last_config_map =
                stored.map(|it| (Arc::new(BundleConfigMap::from(&it)), Instant::now()));
        }
        Ok(self.last_config_map.as_ref().map(|(config_map, _)| config_map.clone()))
    }

    async fn read_issued(&mut self) -> Result<Option<IssuedSecret>, ApiError> {
        let SharedByCertificates { context, caches, .. } = &*self.shared;
        let Some(certificate) =
            self.caches.cert_manager(context).certificates.get(&self.participant)
        else {
            return Ok(None);
        };
        let object = &certificate.secret;
        self.subscription.subscribe(object);
        self.subscription.subscribe(Claim::topic(object));
        let known = self.last_secret.as_ref().and_then(|it| it.metadata.resource_version.as_ref());
        if !ReadFrom::Cache.may_use(&caches.secrets.monitor)
            || caches.secrets.get(object).as_deref() != known
        {
            let stored: Option<SecretOrConfigMap> = context.client.get(object).await?;
            self.last_secret = stored.map(|it| Arc::new(CertificateSecret::from(&it)));
        }
        let names = self.last_secret.iter().flat_map(|it| it.service_names(&object.namespace));
        let services = names.map(|name| Kind::Service.named(&object.namespace, name));
        let services = services.inspect(|it| self.subscription.subscribe(it));
        Ok(Some(IssuedSecret {
            object: self.participant.clone(),
            secret: self.last_secret.clone(),
            services: services.filter_map(|it| caches.services.get(&it)).collect(),
            is_selected: matches!(
                caches.shared_cas.view(&self.authority, &object.namespace, &self.subscription),
                AuthorityView::Usable(_)
            ),
            is_claimed: caches.resources.count(Claim::topic(object)) > 0,
            certificate,
        }))
    }
}
