//! A whole `ClusterAuthority`, as it is read from the API server.

use certshift_core::record;
use certshift_core::rotation::Requests;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::{ClusterAuthoritySpec, ClusterAuthorityStatus};
use crate::annotations::ROTATE;
use crate::objects::ObjectMetaExt;
use crate::schema::status_or_empty;
use crate::{Kind, ObjectRef};

#[derive(Clone, Debug, Deserialize)]
pub struct ClusterAuthority {
    pub metadata: ObjectMeta,
    pub spec: ClusterAuthoritySpec,
    #[serde(default, deserialize_with = "status_or_empty")]
    pub status: ClusterAuthorityStatus,
}

impl ClusterAuthority {
    pub fn object(&self) -> ObjectRef {
        Kind::ClusterAuthority.object(&self.metadata)
    }

    /// The name of the ConfigMap that has its bundle in each namespace.
    pub fn config_map_name(&self) -> String {
        self.spec.config_map_name.clone().unwrap_or_else(|| format!("{}-ca", self.metadata.name()))
    }

    /// What `certshift rotate` has asked for. An annotation that cannot be read asks for nothing.
    pub fn rotate_requests(&self) -> Requests {
        self.metadata.annotation(ROTATE).and_then(record::decode_line).unwrap_or_default()
    }
}
