//! The watches of one `ClusterAuthority`. They begin with its task, so a cluster without one pays nothing.

use std::sync::OnceLock;

use certshift_kube::annotations::AUTHORITY_LABEL;
use certshift_kube::objects::StringMap;
use certshift_kube::watch::SummaryCache;
use certshift_kube::{Kind, ListFilter};

use super::cert_manager::{ClusterIssuer, ManagedCertificate};
use crate::context::{Context, ResourceVersionCache};

pub(super) struct AuthorityCaches {
    /// The labels of each Namespace that is not being deleted.
    pub(super) namespaces: SummaryCache<StringMap>,
    pub(super) config_maps: ResourceVersionCache,
    cert_manager: OnceLock<CertManagerCaches>,
}

pub(super) struct CertManagerCaches {
    pub(super) certificates: SummaryCache<ManagedCertificate>,
    pub(super) issuers: SummaryCache<ClusterIssuer>,
}

impl AuthorityCaches {
    pub(super) fn start(context: &Context, name: &str) -> Self {
        let (Context { client, index, .. }, all) = (context, ListFilter::default());
        Self {
            namespaces: SummaryCache::watch_metadata(
                client,
                index,
                Kind::Namespace,
                all.clone(),
                |it| it.deletion_timestamp.is_none().then(|| it.labels.unwrap_or_default()),
            ),
            config_maps: context
                .watch_versions(Kind::ConfigMap, all.labels(format!("{AUTHORITY_LABEL}={name}"))),
            cert_manager: OnceLock::new(),
        }
    }

    /// These begin at the first call, since they need a role that is off by default.
    pub(super) fn cert_manager(&self, context: &Context) -> &CertManagerCaches {
        let (Context { client, index, .. }, all) = (context, ListFilter::default);
        self.cert_manager.get_or_init(|| CertManagerCaches {
            certificates: SummaryCache::watch(
                client,
                index,
                Kind::Certificate,
                all(),
                Some,
                ManagedCertificate::topics,
            ),
            issuers: context.watch(Kind::ClusterIssuer, all(), Some),
        })
    }
}
