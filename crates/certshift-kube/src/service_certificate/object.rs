//! A whole `ServiceCertificate`, as it is read from the API server.

use certshift_core::record;
use certshift_core::rotation::Requests;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::{ServiceCertificateSpec, ServiceCertificateStatus};
use crate::annotations::ROTATE;
use crate::objects::ObjectMetaExt;
use crate::schema::status_or_empty;
use crate::{Kind, ObjectRef};

#[derive(Clone, Debug, Deserialize)]
pub struct ServiceCertificate {
    pub metadata: ObjectMeta,
    pub spec: ServiceCertificateSpec,
    #[serde(default, deserialize_with = "status_or_empty")]
    pub status: ServiceCertificateStatus,
}

impl ServiceCertificate {
    pub fn object(&self) -> ObjectRef {
        Kind::ServiceCertificate.object(&self.metadata)
    }

    pub fn secret(&self) -> ObjectRef {
        Kind::Secret.named(self.metadata.namespace(), &self.spec.secret_name)
    }

    /// The name of the `ClusterAuthority` that it takes its CA from, if any.
    pub fn authority_name(&self) -> Option<&str> {
        self.spec.authority_ref.as_ref().map(|authority| authority.name.as_str())
    }

    /// What `certshift rotate` has asked for. An annotation that cannot be read asks for nothing,
    /// because it must not stop renewals.
    pub fn rotate_requests(&self) -> Requests {
        self.metadata.annotation(ROTATE).and_then(record::decode_line).unwrap_or_default()
    }
}
