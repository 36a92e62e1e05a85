//! What an agent reports in an annotation on its Node.

use certshift_core::Fingerprint;
use certshift_core::record::{self, Record};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::annotations::CERTIFICATES;
use crate::objects::ObjectMetaExt;

pub const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeCertificateStatus {
    /// When the agent wrote this.
    pub checked: Timestamp,
    /// The name of the certificate that expires first.
    pub earliest: String,
    pub earliest_expiry: Timestamp,
    pub ca_expiry: Option<Timestamp>,
    /// The API server's certificate, as of the last time that no restart was pending.
    pub apiserver: Option<Fingerprint>,
    pub last_renewal: Option<Timestamp>,
}

impl NodeCertificateStatus {
    /// Returns `None` if no agent has reported on `node`, or if the annotation cannot be read.
    pub fn of(node: &ObjectMeta) -> Option<Self> {
        record::decode_line(node.annotation(CERTIFICATES)?)
    }
}

impl Record for NodeCertificateStatus {
    const VERSION: u32 = 1;
}
