//! A whole `ServiceCertificate`, as it is read from the API server.

use certshift_core::record;
use certshift_core::rotation::Requests;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Deserializer};

use super::{ServiceCertificateSpec, ServiceCertificateStatus};
use crate::annotations::ROTATE;
use crate::objects::ObjectMetaExt;
use crate::{Kind, ObjectRef};

#[derive(Clone, Debug, Deserialize)]
pub struct ServiceCertificate {
    pub metadata: ObjectMeta,
    pub spec: ServiceCertificateSpec,
    /// A status that this release cannot read counts as empty, and so is written again.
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

    /// What `certshift rotate` has asked for. An annotation that cannot be read asks for nothing,
    /// because it must not stop renewals.
    pub fn rotate_requests(&self) -> Requests {
        self.metadata.annotation(ROTATE).and_then(record::decode_line).unwrap_or_default()
    }
}

fn status_or_empty<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<ServiceCertificateStatus, D::Error> {
    Ok(serde_json::from_value(Deserialize::deserialize(from)?).unwrap_or_default())
}
