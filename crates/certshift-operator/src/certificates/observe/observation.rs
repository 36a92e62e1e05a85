//! All that is read about one `ServiceCertificate` before a decision.

use std::sync::Arc;

use certshift_core::{Certificate, Code, Problem, record};
use certshift_kube::Kind;
use certshift_kube::annotations::WRITTEN;
use certshift_kube::objects::{
    InjectableObject, InjectionTarget, ObjectMetaExt, PodSummary, SecretOrConfigMap, ServiceExt,
};
use certshift_kube::watch::SummaryCache;
use k8s_openapi::api::core::v1::Service;

use super::CertificateCaches;
use crate::certificates::spec::ResolvedSpec;
use crate::certificates::state::{OwnedTargets, StateSecret};
use crate::certificates::write_record::SecretWriteRecord;
use crate::context::Context;
use crate::reconcile::ReconcileError;

const MAX_CAS_IN_SECRET: usize = 32;

pub(crate) struct Observation {
    /// The caBundles of whatever calls the Services.
    pub(crate) targets: Vec<InjectionTarget>,
    pub(crate) targets_read_from: ReadFrom,
    /// The Services of the spec that exist.
    pub(crate) services: Vec<Service>,
    /// The Pods that use the Secret or are selected by one of the Services.
    pub(crate) pods: Vec<Arc<PodSummary>>,
    pub(crate) secret: Option<SecretOrConfigMap>,
    /// The certificates in the Secret's `tls.crt`, leaf first.
    pub(crate) chain: Vec<Certificate>,
    /// The certificates in the Secret's `ca.crt`.
    pub(crate) secret_cas: Vec<Certificate>,
    pub(crate) state: StateSecret,
    pub(crate) owned_targets: OwnedTargets,
}

/// Where the injection targets were read from. The cache may be out of date, so they are read
/// again from the API server before any write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadFrom {
    Cache,
    ApiServer,
}

impl Observation {
    /// The state Secret is read last, so a deposed leader that sees a newer write of any other object
    /// also sees the newer state.
    pub(crate) async fn read(
        context: &Context,
        caches: &CertificateCaches,
        pods: &SummaryCache<PodSummary>,
        spec: &ResolvedSpec,
        targets_read_from: ReadFrom,
    ) -> Result<Self, ReconcileError> {
        let client = &context.client;
        let targets = read_targets(context, caches, spec, targets_read_from).await?;
        let mut services: Vec<Service> = Vec::new();
        for each in &spec.services {
            services.extend(
                client.get(&Kind::Service.named(&spec.secret.namespace, &each.name)).await?,
            );
        }
        pods.monitor.require_synced().await?;
        let pods = pods.matching(|_, pod| {
            pod.references_to(&spec.secret).next().is_some()
                || services.iter().any(|service| service.selects(pod))
        });
        let secret: Option<SecretOrConfigMap> = client.get(&spec.secret).await?;
        let state = StateSecret::read(
            client,
            StateSecret::object_for(&context.state_namespace, &spec.secret),
        )
        .await?;

        let certificates = |key| {
            secret.as_ref().map(|it| it.contents_or_empty(key).certificates).unwrap_or_default()
        };
        let (chain, secret_cas) = (certificates("tls.crt"), certificates("ca.crt"));
        if secret_cas.len() > MAX_CAS_IN_SECRET {
            let message = format!("has over {MAX_CAS_IN_SECRET} certificates in ca.crt");
            return Err(Problem::new(
                Code::Unreadable,
                &spec.secret,
                message,
                "keep only its own CAs there",
            )
            .into());
        }
        Ok(Self {
            targets,
            targets_read_from,
            services,
            pods: pods.into_iter().map(|(_, pod)| pod).collect(),
            secret,
            chain,
            secret_cas,
            owned_targets: state.owned_targets()?,
            state,
        })
    }

    pub(crate) fn is_from_cache(&self) -> bool {
        self.targets_read_from == ReadFrom::Cache
    }

    pub(crate) fn leaf(&self) -> Option<&Certificate> {
        self.chain.first()
    }

    /// Every CA that is in a caBundle or in `ca.crt`.
    pub(crate) fn published_cas(&self) -> Vec<Certificate> {
        self.targets
            .iter()
            .flat_map(InjectionTarget::authorities)
            .chain(self.secret_cas.clone())
            .collect()
    }

    /// What certshift last wrote to the Secret, if it ever did.
    pub(crate) fn annotated_revision(&self) -> Option<SecretWriteRecord> {
        record::decode_line(self.secret.as_ref()?.metadata.annotation(WRITTEN)?)
    }
}

async fn read_targets(
    context: &Context,
    caches: &CertificateCaches,
    spec: &ResolvedSpec,
    from: ReadFrom,
) -> Result<Vec<InjectionTarget>, ReconcileError> {
    let calls_our_service = |target: &InjectionTarget| {
        !target.skips_verification
            && target.service().is_some_and(|(service, _)| spec.lists_service(service))
    };
    let mut targets = Vec::new();
    for cache in &caches.targets {
        cache.monitor.require_synced().await?;
        for (object, cached) in cache.matching(|_, all| all.iter().any(calls_our_service)) {
            if from == ReadFrom::Cache {
                targets.extend(cached.iter().cloned());
            } else if let Some(fresh) = context.client.get::<InjectableObject>(&object).await? {
                targets.extend(fresh.targets());
            }
        }
    }
    targets.retain(calls_our_service);
    Ok(targets)
}
