//! What an agent reports in an annotation on its Node.

use std::time::Duration;

use certshift_core::record::{self, Record};
use certshift_core::{Fingerprint, duration};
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
    /// The expiry of the API server's certificate. The agents of the first release leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub apiserver_expiry: Option<Timestamp>,
    /// The first expiry among the certificates that nothing but a renewal replaces. This is `None` if
    /// the node has an error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub good_until: Option<Timestamp>,
}

/// One renewal signs the certificates of a node at slightly different times.
const EXPIRY_TOLERANCE: Duration = Duration::from_secs(86_400);

impl NodeCertificateStatus {
    /// Returns `None` if no agent has reported on `node`, or if the annotation cannot be read.
    pub fn of(node: &ObjectMeta) -> Option<Self> {
        record::decode_line(node.annotation(CERTIFICATES)?)
    }

    /// Tells whether the whole node lasts as long as the API server's certificate, which is the only
    /// one that Cluster API measures.
    pub fn lasts_as_long_as_apiserver(&self) -> bool {
        self.good_until
            .zip(self.apiserver_expiry)
            .is_some_and(|(node, apiserver)| duration::between(node, apiserver) <= EXPIRY_TOLERANCE)
    }
}

impl Record for NodeCertificateStatus {
    const VERSION: u32 = 1;
}
