//! All that is known about one `ServiceCertificate` before a decision. It is plain data.

use std::collections::BTreeSet;
use std::sync::Arc;

use certshift_core::{AltName, Certificate, Identity, Problem, record};
use certshift_kube::ObjectRef;
use certshift_kube::annotations::{MANAGED_LABEL, WRITTEN};
use certshift_kube::objects::{
    InjectionTarget, ManagedFieldsExt, ObjectMetaExt, PodSummary, SecretOrConfigMap, ServiceSummary,
};
use certshift_kube::service_certificate::ServiceCertificate;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::claim::Claim;
use super::pod_facts::PodFacts;
use super::state::StateSecret;
use super::write_record::SecretWriteRecord;
use super::x509::root_of;
use crate::delivery::RELOADER_DOMAIN;

pub(super) struct Observation<'a> {
    pub(super) resource: Arc<ServiceCertificate>,
    /// This resource, and those that compete with it for a Secret or a Service.
    pub(super) claims: Vec<(ObjectRef, Arc<Claim>)>,
    /// It is read only for a new resource and before a write, and the operator may lack the right.
    pub(super) namespace: Option<NamespaceIdentity>,
    pub(super) secret: Option<Arc<CertificateSecret>>,
    pub(super) state: Arc<StateSecret>,
    /// The caBundles of whatever calls one of the Services, or another name of the stored leaf.
    pub(super) targets: Vec<Target>,
    /// Why `targets` may be incomplete or out of date.
    pub(super) target_gaps: Vec<Problem>,
    /// The Services of the spec and of the stored leaf that exist.
    pub(super) services: Vec<Arc<ServiceSummary>>,
    /// The unfinished Pods that use the Secret or are selected by one of the Services.
    pub(super) pods: Vec<Arc<PodSummary>>,
    /// Why `services` or `pods` may be incomplete or out of date.
    pub(super) pod_gaps: Vec<Problem>,
    pub(super) pod_facts: &'a PodFacts,
    /// The stamps of the restarts that certshift began after this version of the Secret.
    pub(super) restart_stamps: BTreeSet<String>,
}

#[derive(Clone)]
pub(super) struct NamespaceIdentity {
    pub(super) uid: String,
    pub(super) created: Timestamp,
}

/// An injection target with the CAs in its caBundle.
pub(super) struct Target {
    pub(super) field: InjectionTarget,
    pub(super) cas: Vec<Certificate>,
}

/// A certificate's Secret, without its key.
pub(super) struct CertificateSecret {
    /// Only its identity, its version and Reloader's annotations are kept.
    pub(super) metadata: ObjectMeta,
    /// The certificates in `tls.crt`, leaf first.
    pub(super) chain: Vec<Certificate>,
    /// The certificates in `ca.crt`.
    pub(super) cas: Vec<Certificate>,
    pub(super) key: KeyState,
    /// What certshift last wrote there, if it ever did.
    pub(super) write_record: Option<SecretWriteRecord>,
    /// When `tls.crt` or `ca.crt` may last have changed, by the API server's clock.
    pub(super) last_written: Option<Timestamp>,
    /// The other field manager that most likely wrote `tls.crt`.
    pub(super) other_manager: Option<String>,
    pub(super) is_empty: bool,
    pub(super) is_immutable: bool,
    pub(super) has_managed_label: bool,
    pub(super) has_ca_key: bool,
}

/// How `tls.key` relates to the leaf.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum KeyState {
    Matches,
    Differs,
    /// There is none, or it cannot be parsed.
    Missing,
    /// It is the leaf's, but certshift could not serve it.
    Unusable,
}

impl Observation<'_> {
    pub(super) fn chain(&self) -> &[Certificate] {
        self.secret.as_ref().map_or(&[], |secret| &secret.chain)
    }

    pub(super) fn leaf(&self) -> Option<&Certificate> {
        self.chain().first()
    }

    /// The CAs in `ca.crt`.
    pub(super) fn secret_cas(&self) -> &[Certificate] {
        self.secret.as_ref().map_or(&[], |secret| &secret.cas)
    }

    pub(super) fn service(&self, object: &ObjectRef) -> Option<&ServiceSummary> {
        self.services.iter().map(Arc::as_ref).find(|service| service.object == *object)
    }

    /// The Pods that read the Secret in any way.
    pub(super) fn users(&self) -> impl Iterator<Item = &PodSummary> {
        let secret = self.resource.secret();
        self.pods.iter().map(Arc::as_ref).filter(move |pod| pod.uses(&secret))
    }

    pub(super) fn may_have_users(&self) -> bool {
        self.users().next().is_some() || !self.pod_gaps.is_empty()
    }

    /// Whether the Secret is missing, and every Pod that uses it cannot start until it exists.
    pub(super) fn do_pods_await_secret(&self) -> bool {
        let secret = self.resource.secret();
        let is_waiting = |pod: &PodSummary| {
            pod.containers.iter().all(|container| container.run.is_none())
                && pod.references_to(&secret).all(|reference| !reference.is_optional)
        };
        self.secret.is_none() && self.pod_gaps.is_empty() && self.users().all(is_waiting)
    }
}

impl CertificateSecret {
    /// The Services in `namespace` that the leaf has a name for.
    pub(super) fn service_names(&self, namespace: &str) -> impl Iterator<Item = &str> + use<'_> {
        let suffix = format!(".{namespace}.svc");
        let names = self.chain.first().into_iter().flat_map(Certificate::alt_names);
        let services = names.filter_map(move |name| match name {
            AltName::Dns(name) => name.strip_suffix(&suffix),
            _ => None,
        });
        // Whoever may write the Secret chooses these names, so their number is limited.
        services.take(64)
    }
}

impl Target {
    /// Whether a call would succeed if its Service served `chain`. Dates are not judged.
    pub(super) fn accepts(&self, chain: &[Certificate]) -> bool {
        chain.first().is_some_and(|leaf| leaf.is_for_host(&self.field.server_name()))
            && root_of(chain, &self.cas).is_some()
    }
}

impl From<InjectionTarget> for Target {
    fn from(field: InjectionTarget) -> Self {
        Self { cas: field.authorities(), field }
    }
}

impl From<&SecretOrConfigMap> for CertificateSecret {
    fn from(secret: &SecretOrConfigMap) -> Self {
        let metadata = &secret.metadata;
        let [certificates, keys, cas] =
            ["tls.crt", "tls.key", "ca.crt"].map(|key| secret.contents_or_empty(key));
        let belongs = |leaf| keys.keys.iter().any(|key| key.belongs_to(leaf));
        let key = match certificates.certificates.first() {
            _ if keys.keys.is_empty() => KeyState::Missing,
            Some(leaf) if !belongs(leaf) => KeyState::Differs,
            _ if Identity::assemble(&certificates, &keys).is_ok() => KeyState::Matches,
            _ => KeyState::Unusable,
        };
        let writers = metadata.managed_fields().iter();
        let writers = writers.filter(|entry| entry.owns("tls.crt") || entry.owns("ca.crt"));
        // A Secret that was restored from a backup has the managed fields of its original.
        let last_written = writers.map(|entry| entry.time().max(metadata.created())).max();
        let mut annotations = metadata.annotations().clone();
        annotations.retain(|name, _| name.contains(RELOADER_DOMAIN));
        Self {
            chain: certificates.certificates,
            cas: cas.certificates,
            key,
            write_record: metadata.annotation(WRITTEN).and_then(record::decode_line),
            last_written,
            other_manager: metadata.other_manager("tls.crt").map(str::to_owned),
            is_empty: secret.entries().all(|(key, _)| secret.bytes(key).is_none()),
            is_immutable: secret.immutable,
            has_managed_label: metadata.labels().contains_key(MANAGED_LABEL),
            has_ca_key: secret.has("ca.key"),
            metadata: ObjectMeta {
                uid: metadata.uid.clone(),
                resource_version: metadata.resource_version.clone(),
                creation_timestamp: metadata.creation_timestamp.clone(),
                annotations: (!annotations.is_empty()).then_some(annotations),
                ..ObjectMeta::default()
            },
        }
    }
}
