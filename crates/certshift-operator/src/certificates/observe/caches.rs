//! The watches that all `ServiceCertificate`s share.

use std::sync::Arc;

use certshift_kube::annotations::{STATE_LABEL, UNUSED_SINCE};
use certshift_kube::objects::{InjectableObject, InjectionTarget, ObjectMetaExt, ServiceSummary};
use certshift_kube::watch::{SummaryCache, Topic, WatchMonitor};
use certshift_kube::{Kind, ListFilter, ObjectRef};
use jiff::Timestamp;

use crate::certificates::claim::Claim;
use crate::context::{Context, ResourceVersionCache};
use crate::pod_evidence::PodWatches;
use crate::shared_ca::SharedCas;

pub(crate) struct CertificateCaches {
    pub(crate) resources: SummaryCache<Claim>,
    pub(crate) state_secrets: SummaryCache<StateSummary>,
    pub(crate) pods: PodWatches,
    pub(crate) shared_cas: Arc<SharedCas>,
    pub(crate) secrets: Arc<ResourceVersionCache>,
    /// There is one cache for each kind that holds caBundles.
    pub(crate) targets: [SummaryCache<Vec<InjectionTarget>>; 4],
    pub(crate) services: SummaryCache<ServiceSummary>,
}

#[derive(PartialEq)]
pub(crate) struct StateSummary {
    pub(crate) version: Option<String>,
    pub(crate) unused_since: Option<Timestamp>,
}

impl CertificateCaches {
    pub(crate) fn start(context: &Context, secrets: Arc<ResourceVersionCache>) -> Self {
        let Context { client, index, .. } = context;
        let watch_targets = |kind| {
            let targets_of =
                |it: InjectableObject| Some(it.targets()).filter(|all| !all.is_empty());
            SummaryCache::watch(client, index, kind, ListFilter::default(), targets_of, |targets| {
                targets.iter().filter_map(|it| Some(callers_of(it.service()?.0))).collect()
            })
        };
        let (label, value) = STATE_LABEL;
        let own_secrets =
            ListFilter::within(Some(&context.state_namespace)).labels(format!("{label}={value}"));
        Self {
            resources: SummaryCache::watch(
                client,
                index,
                Kind::ServiceCertificate,
                context.scope(),
                |resource| Some(Claim::of(&resource)),
                Claim::topics,
            ),
            state_secrets: SummaryCache::watch_metadata(
                client,
                index,
                Kind::Secret,
                own_secrets,
                |it| {
                    let unused_since =
                        it.annotation(UNUSED_SINCE).and_then(|time| time.parse().ok());
                    Some(StateSummary { version: it.resource_version, unused_since })
                },
            ),
            pods: PodWatches::default(),
            shared_cas: Arc::new(SharedCas::start(context)),
            secrets,
            targets: InjectableObject::KINDS.map(watch_targets),
            services: context.watch(Kind::Service, context.scope(), Some),
        }
    }

    /// The watches of Services and of `ClusterAuthority`s are left out, since an older role does not
    /// allow them. Services are then read one by one.
    pub(crate) fn monitors(&self) -> Vec<WatchMonitor> {
        let targets = self.targets.iter().map(|cache| &cache.monitor);
        targets.chain([&self.resources.monitor, &self.state_secrets.monitor]).cloned().collect()
    }
}

/// The topic of the objects whose caBundles are for `service`.
pub(super) fn callers_of(service: &ObjectRef) -> Topic {
    Topic::of(("callers of", service))
}
