//! What the controllers share: the client, the settings and the watch index.

use certshift_kube::watch::{SummaryCache, WatchIndex};
use certshift_kube::{ApiClient, FromObject, Kind, ListFilter};

use crate::delivery::CertificateNeedsMap;
use crate::settings::OperatorSettings;

/// The name of the Lease that the leading replica holds.
pub(crate) const LEADER_LEASE: &str = "certshift-operator";

/// A cache that keeps only each object's `resourceVersion`, and so notifies of every change.
pub(crate) type ResourceVersionCache = SummaryCache<String>;

pub(crate) struct Context {
    pub(crate) client: ApiClient,
    pub(crate) index: WatchIndex,
    pub(crate) settings: OperatorSettings,
    pub(crate) certificate_needs: CertificateNeedsMap,
    /// Where the operator keeps its Lease, its CAs and its fingerprint key.
    pub(crate) state_namespace: String,
}

impl Context {
    /// A filter for the namespaces that the operator manages.
    pub(crate) fn scope(&self) -> ListFilter {
        ListFilter::within(self.settings.namespace.as_deref())
    }

    /// The client to write with, or `None` in a dry run.
    pub(crate) fn writer(&self) -> Option<&ApiClient> {
        (!self.settings.dry_run).then_some(&self.client)
    }

    pub(crate) fn watch<K: FromObject, T: PartialEq + Send + Sync + 'static>(
        &self,
        kind: Kind,
        filter: ListFilter,
        summarize: impl Fn(K) -> Option<T> + Send + Sync + 'static,
    ) -> SummaryCache<T> {
        SummaryCache::watch(&self.client, &self.index, kind, filter, summarize, |_| Vec::new())
    }

    pub(crate) fn watch_versions(&self, kind: Kind, filter: ListFilter) -> ResourceVersionCache {
        SummaryCache::watch_metadata(&self.client, &self.index, kind, filter, |metadata| {
            metadata.resource_version
        })
    }
}
