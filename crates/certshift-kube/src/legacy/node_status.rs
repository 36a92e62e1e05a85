//! What an agent reports on its Node.

use certshift_core::Fingerprint;
use certshift_core::record::{self, Record};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::legacy::objects::Meta;

pub const ANNOTATION: &str = "certshift.dev/certificates";
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bulletin {
    pub checked: Timestamp,
    pub earliest: String,
    pub earliest_expiry: Timestamp,
    pub ca_expiry: Option<Timestamp>,
    /// The API server's certificate, as of when nothing was left to renew or restart.
    pub apiserver: Option<Fingerprint>,
    pub last_renewal: Option<Timestamp>,
}

impl Record for Bulletin {
    const VERSION: u32 = 1;
}

impl Bulletin {
    pub fn on(node: &Meta) -> Option<Self> {
        record::decode_line(node.annotation(ANNOTATION)?)
    }
}
