//! What is kept of a TLS Secret once it has been read.

use certshift_core::{AltName, Certificate, Identity, record};
use certshift_kube::annotations::{MANAGED_LABEL, WRITTEN};
use certshift_kube::names::namespace_name;
use certshift_kube::objects::{ManagedFieldsExt, ObjectMetaExt, SecretOrConfigMap};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::delivery::RELOADER_DOMAIN;
use crate::write_record::SecretWriteRecord;

/// A certificate's Secret, without its key.
pub(crate) struct CertificateSecret {
    /// Only its identity, its version and Reloader's annotations are kept.
    pub(crate) metadata: ObjectMeta,
    /// The certificates in `tls.crt`, leaf first.
    pub(crate) chain: Vec<Certificate>,
    /// The certificates in `ca.crt`.
    pub(crate) cas: Vec<Certificate>,
    pub(crate) key: KeyState,
    /// What certshift last wrote there, if it ever did.
    pub(crate) write_record: Option<SecretWriteRecord>,
    /// When `tls.crt` or `ca.crt` may last have changed, by the API server's clock.
    pub(crate) last_written: Option<Timestamp>,
    /// The other field manager that most likely wrote `tls.crt`.
    pub(crate) other_manager: Option<String>,
    pub(crate) is_empty: bool,
    pub(crate) is_immutable: bool,
    pub(crate) has_managed_label: bool,
    pub(crate) has_ca_key: bool,
}

/// How `tls.key` relates to the leaf.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyState {
    Matches,
    Differs,
    /// There is none, or it cannot be parsed.
    Missing,
    /// It is the leaf's, but certshift could not serve it.
    Unusable,
}

impl CertificateSecret {
    /// The Services in `namespace` that the leaf has a name for.
    pub(crate) fn service_names(&self, namespace: &str) -> impl Iterator<Item = &str> + use<'_> {
        let suffix = format!(".{namespace}.svc");
        let names = self.chain.first().into_iter().flat_map(Certificate::alt_names);
        // A Service is named by the same rule as a namespace.
        let services = names.filter_map(move |name| match name {
            AltName::Dns(name) => name.strip_suffix(&suffix),
            _ => None,
        });
        // Whoever may write the Secret chooses these names, so their form and number are limited.
        services.filter(|name| namespace_name(name).is_ok()).take(64)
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
        Self {
            chain: certificates.certificates,
            cas: cas.certificates,
            key,
            write_record: metadata.annotation(WRITTEN).and_then(record::decode_line),
            last_written: last_written(metadata),
            other_manager: metadata.other_manager("tls.crt").map(str::to_owned),
            is_empty: secret.entries().all(|(key, _)| secret.bytes(key).is_none()),
            is_immutable: secret.immutable,
            has_managed_label: metadata.labels().contains_key(MANAGED_LABEL),
            has_ca_key: secret.has("ca.key"),
            metadata: essential_metadata(metadata),
        }
    }
}

/// When `tls.crt` or `ca.crt` may last have changed, by the API server's clock.
pub(crate) fn last_written(metadata: &ObjectMeta) -> Option<Timestamp> {
    let writers = metadata.managed_fields().iter();
    let writers = writers.filter(|entry| entry.owns("tls.crt") || entry.owns("ca.crt"));
    // An object that was restored from a backup has the managed fields of its original.
    writers.map(|entry| entry.time().max(metadata.created())).max()
}

/// An object's identity, its version and Reloader's annotations.
pub(crate) fn essential_metadata(metadata: &ObjectMeta) -> ObjectMeta {
    let mut annotations = metadata.annotations().clone();
    annotations.retain(|name, _| name.contains(RELOADER_DOMAIN));
    ObjectMeta {
        uid: metadata.uid.clone(),
        resource_version: metadata.resource_version.clone(),
        creation_timestamp: metadata.creation_timestamp.clone(),
        annotations: (!annotations.is_empty()).then_some(annotations),
        ..ObjectMeta::default()
    }
}
