//! What is kept of a consumer's dependencies once they have been read: fingerprints, and no content.

use std::collections::BTreeSet;
use std::sync::Arc;

use certshift_kube::annotations::MANAGED_LABEL;
use certshift_kube::objects::{ObjectMetaExt, SecretOrConfigMap};
use certshift_kube::{Kind, ObjectRef};
use jiff::Timestamp;

use crate::delivery::{CertificateNeeds, RequiredAction};
use crate::on_change::fingerprint::{Comparison, InputFingerprint};

pub(crate) const CERTIFICATE_KEY: &str = "tls.crt";

/// One thing that a consumer depends on, as it is now.
pub(crate) struct Input {
    /// How messages name it.
    pub(crate) name: String,
    pub(crate) fingerprint: InputFingerprint,
    /// What its change leads to.
    pub(crate) required_action: RequiredAction,
    /// This is `None` for a setting of KEDA's.
    pub(crate) source: Option<Arc<Source>>,
    pub(crate) exists: bool,
    pub(crate) takes_all_keys: bool,
    /// The tag of the key, if KEDA is told to read one that does not exist.
    pub(crate) absent_key: Option<String>,
    /// The tags of the source's keys, if a Pod takes all of them when it starts.
    pub(crate) key_tags: Option<BTreeSet<String>>,
    /// When the certificate in it expires.
    pub(crate) expires: Option<Timestamp>,
    /// How it compares with the fingerprint of the workload whose Pod template a Rollout runs, if
    /// certshift restarts that workload for it.
    pub(crate) at_template_owner: Option<Comparison>,
}

/// A Secret or ConfigMap, which need not exist.
pub(crate) struct Source {
    pub(crate) object: ObjectRef,
    /// Its `resourceVersion`.
    pub(crate) version: Option<String>,
    /// When it was last written, by the API server's clock. Removing a key does not move this time.
    pub(crate) written: Option<Timestamp>,
    pub(crate) is_immutable: bool,
    /// Whether it is the Secret of a `ServiceCertificate`.
    pub(crate) is_certificate: bool,
    pub(crate) is_from_helm: bool,
    pub(crate) needs: Option<Arc<CertificateNeeds>>,
}

impl Input {
    /// When its source was last written, by the API server's clock.
    pub(crate) fn written(&self) -> Option<Timestamp> {
        self.source.as_ref()?.written
    }
}

impl Source {
    pub(super) fn new(
        object: &ObjectRef,
        data: Option<&SecretOrConfigMap>,
        needs: Option<Arc<CertificateNeeds>>,
    ) -> Self {
        let metadata = data.map(|data| &data.metadata);
        let label = |name| metadata?.labels().get(name);
        Self {
            object: object.clone(),
            version: metadata.and_then(|it| it.resource_version.clone()),
            written: metadata.and_then(ObjectMetaExt::last_written),
            is_immutable: data.is_some_and(|data| data.immutable),
            is_certificate: needs.is_some() || label(MANAGED_LABEL).is_some(),
            is_from_helm: label("app.kubernetes.io/managed-by").is_some_and(|it| it == "Helm"),
            needs,
        }
    }
}

/// When the leaf in a TLS Secret expires.
pub(crate) fn expiry_of(kind: Kind, data: &SecretOrConfigMap) -> Option<Timestamp> {
    let contents = (kind == Kind::Secret).then(|| data.contents_or_empty(CERTIFICATE_KEY))?;
    Some(contents.leaf()?.validity().not_after)
}
