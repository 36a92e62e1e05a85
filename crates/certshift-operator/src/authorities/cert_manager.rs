//! What is kept of cert-manager's objects.

use certshift_core::Certificate;
use certshift_core::issue::Issued;
use certshift_kube::objects::{ObjectMetaExt, SecretOrConfigMap};
use certshift_kube::watch::Topic;
use certshift_kube::{Kind, ObjectRef};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use crate::x509::distinct;

/// The condition that has cert-manager issue a Certificate again, as `cmctl renew` sets it.
pub(super) const ISSUING: &str = "Issuing";

/// A Certificate of cert-manager.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(from = "CertificateObject")]
pub(super) struct ManagedCertificate {
    pub(super) secret: ObjectRef,
    /// This is `None` for any other kind of issuer.
    cluster_issuer: Option<String>,
    pub(super) is_ca: bool,
    pub(super) is_issuing: bool,
    pub(super) created: Timestamp,
    /// How often it has been issued.
    pub(super) revision: u64,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(super) struct ClusterIssuer {
    spec: IssuerSpec,
}

/// The Secret that a CA issuer signs with.
pub(super) struct IssuerSecret {
    pub(super) version: Option<String>,
    /// The certificates in `tls.crt`, of which the first signs, and then those in `ca.crt`.
    pub(super) cas: Vec<Certificate>,
    /// The first of them with its key, if `tls.key` has that.
    pub(super) signer: Option<Issued>,
    pub(super) is_empty: bool,
}

impl ManagedCertificate {
    pub(super) fn topics(&self) -> Vec<Topic> {
        let issuer = self.cluster_issuer.as_deref().map(Self::issued_by);
        issuer.into_iter().chain([Self::writers_of(&self.secret)]).collect()
    }

    pub(super) fn issued_by(cluster_issuer: &str) -> Topic {
        Topic::of(("certificates from", cluster_issuer))
    }

    pub(super) fn writers_of(secret: &ObjectRef) -> Topic {
        Topic::of(("certificates that write", secret))
    }
}

impl ClusterIssuer {
    /// Returns `None` if it is no CA issuer.
    pub(super) fn secret_name(&self) -> Option<&str> {
        self.spec.ca.as_ref().map(|ca| ca.secret_name.as_str())
    }
}

impl From<&SecretOrConfigMap> for IssuerSecret {
    fn from(secret: &SecretOrConfigMap) -> Self {
        let [chain, keys, roots] =
            ["tls.crt", "tls.key", "ca.crt"].map(|key| secret.contents_or_empty(key));
        let signer = chain.certificates.first().and_then(|certificate| {
            let key = keys.keys.iter().find(|key| key.belongs_to(certificate))?;
            Some(Issued { certificate: certificate.clone(), key: key.clone() })
        });
        Self {
            version: secret.metadata.resource_version.clone(),
            cas: distinct(chain.certificates.into_iter().chain(roots.certificates)),
            signer,
            is_empty: secret.entries().all(|(key, _)| secret.bytes(key).is_none()),
        }
    }
}

impl From<CertificateObject> for ManagedCertificate {
    fn from(CertificateObject { metadata, spec, status }: CertificateObject) -> Self {
        let IssuerRef { name, kind, group } = spec.issuer_ref;
        let is_cluster_issuer = kind == Kind::ClusterIssuer.name()
            && ["", Kind::ClusterIssuer.group()].contains(&group.as_str());
        Self {
            secret: Kind::Secret.named(metadata.namespace(), &spec.secret_name),
            cluster_issuer: is_cluster_issuer.then_some(name),
            is_ca: spec.is_ca,
            created: metadata.created(),
            revision: status.revision,
            is_issuing: status
                .conditions
                .iter()
                .any(|it| is_issuing(it) && it.get("status").is_some_and(|it| it == "True")),
        }
    }
}

#[derive(Deserialize)]
pub(super) struct CertificateObject {
    pub(super) metadata: ObjectMeta,
    spec: CertificateSpec,
    #[serde(default)]
    pub(super) status: CertificateStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CertificateSpec {
    secret_name: String,
    issuer_ref: IssuerRef,
    #[serde(default, rename = "isCA")]
    is_ca: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct IssuerRef {
    name: String,
    kind: String,
    group: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct CertificateStatus {
    /// They stay untyped, because the list is written back with one entry changed.
    pub(super) conditions: Vec<serde_json::Value>,
    revision: u64,
}

#[derive(Clone, PartialEq, Deserialize)]
struct IssuerSpec {
    ca: Option<CaIssuer>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CaIssuer {
    secret_name: String,
}

pub(super) fn is_issuing(condition: &serde_json::Value) -> bool {
    condition.get("type").is_some_and(|kind| kind == ISSUING)
}
