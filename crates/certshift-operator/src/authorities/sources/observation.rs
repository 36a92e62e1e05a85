//! All that is known about one source before a decision. It is plain data.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use certshift_core::gate::Hold;
use certshift_core::read::Contents;
use certshift_core::{Certificate, Problem, record};
use certshift_kube::annotations::{AUTHORITY_LABEL, WRITTEN};
use certshift_kube::objects::{ObjectMetaExt, PodSummary, SecretOrConfigMap, ServiceSummary};
use certshift_kube::service_certificate::BundleStatus;
use certshift_kube::{Kind, ObjectRef};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::authorities::cert_manager::ManagedCertificate;
use crate::certificate_secret::{CertificateSecret, essential_metadata, last_written};
use crate::pod_evidence::{PodFacts, TrustState};
use crate::shared_ca::{IssuedLeaf, SharedCa};
use crate::write_record::SecretWriteRecord;

pub(super) const BUNDLE_KEY: &str = "ca.crt";
/// The watch shows only certshift's own ConfigMaps, so someone else's is read again this often.
pub(super) const FOREIGN_READ_INTERVAL: Duration = Duration::from_secs(5);
/// No bundle of certshift's is near this size, so the rest of a larger one is not parsed.
const MAX_BUNDLE_BYTES: usize = 64 * 1024;

pub(super) struct Observation<'a> {
    pub(super) ca: Arc<SharedCa>,
    pub(super) source: ObjectRef,
    pub(super) content: Content,
    /// The unfinished Pods that use the source.
    pub(super) pods: Vec<Arc<PodSummary>>,
    /// Why `pods` may be incomplete or out of date.
    pub(super) pod_gaps: Vec<Problem>,
    pub(super) pod_facts: &'a PodFacts,
    /// The stamps of the restarts that certshift began after this version of the source.
    pub(super) restart_stamps: BTreeSet<String>,
}

pub(super) enum Content {
    Bundle(Option<Arc<BundleConfigMap>>),
    Issued(IssuedSecret),
}

pub(super) struct BundleConfigMap {
    pub(super) metadata: ObjectMeta,
    /// The `ClusterAuthority` that its label names.
    pub(super) owner: Option<String>,
    pub(super) text: Vec<u8>,
    pub(super) cas: Vec<Certificate>,
    pub(super) write_record: Option<SecretWriteRecord>,
    /// When `ca.crt` may last have changed, by the API server's clock.
    pub(super) last_written: Option<Timestamp>,
    pub(super) is_immutable: bool,
}

/// The Secret of one of cert-manager's Certificates.
pub(super) struct IssuedSecret {
    pub(super) object: ObjectRef,
    pub(super) certificate: Arc<ManagedCertificate>,
    pub(super) secret: Option<Arc<CertificateSecret>>,
    /// The Services that the leaf has a name for.
    pub(super) services: Vec<Arc<ServiceSummary>>,
    /// Whether a `ServiceCertificate` follows the same Secret, and so refreshes its Pods.
    pub(super) is_claimed: bool,
    /// Whether the authority selects its namespace.
    pub(super) is_selected: bool,
}

/// What is decided about a source before its Pods are judged.
pub(super) struct Findings {
    /// This is `None` if its Pods are not certshift's to judge.
    pub(super) trust: Option<TrustState>,
    pub(super) write: Option<BundleUpdate>,
    pub(super) holds: Vec<Hold>,
    pub(super) bundle: Option<BundleStatus>,
    pub(super) leaf: IssuedLeaf,
    pub(super) problems: Vec<Problem>,
}

/// One write of a ConfigMap, which fails if that is no longer at `version`.
pub(super) struct BundleUpdate {
    pub(super) version: Option<String>,
    pub(super) text: String,
    pub(super) write_record: SecretWriteRecord,
}

impl Content {
    pub(super) fn metadata(&self) -> Option<&ObjectMeta> {
        match self {
            Self::Bundle(config_map) => config_map.as_ref().map(|it| &it.metadata),
            Self::Issued(issued) => issued.secret.as_ref().map(|it| &it.metadata),
        }
    }

    pub(super) fn chain(&self) -> &[Certificate] {
        match self {
            Self::Issued(IssuedSecret { secret: Some(secret), .. }) => &secret.chain,
            _ => &[],
        }
    }
}

impl Findings {
    pub(super) fn none() -> Self {
        Self {
            trust: None,
            write: None,
            holds: Vec::new(),
            bundle: None,
            leaf: IssuedLeaf::NeedsNothing,
            problems: Vec::new(),
        }
    }
}

impl From<&SecretOrConfigMap> for BundleConfigMap {
    fn from(stored: &SecretOrConfigMap) -> Self {
        let metadata = &stored.metadata;
        let value = stored.values(Kind::ConfigMap).find(|(key, _)| *key == BUNDLE_KEY);
        let text: Vec<_> = value
            .iter()
            .flat_map(|(_, bytes)| bytes.iter().copied())
            .take(MAX_BUNDLE_BYTES)
            .collect();
        Self {
            metadata: essential_metadata(metadata),
            owner: metadata.labels().get(AUTHORITY_LABEL).cloned(),
            cas: Contents::parse("", &text, None).unwrap_or_default().certificates,
            text,
            write_record: metadata.annotation(WRITTEN).and_then(record::decode_line),
            last_written: last_written(metadata),
            is_immutable: stored.immutable,
        }
    }
}
