//! What certshift keeps in a consumer's annotations, so that it survives a fail-over.

use std::collections::{BTreeMap, BTreeSet};

use certshift_core::record::{self, Record};
use certshift_kube::annotations::{DELIVERY, FINGERPRINT};
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::patch::MergePatch;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

/// The text of `certshift.dev/fingerprint` and `certshift.dev/delivery`. They are written together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct StoredAnnotations {
    pub(super) fingerprint: Option<String>,
    pub(super) delivery: Option<String>,
}

/// The value of `certshift.dev/delivery`. It is apart from the fingerprint, whose format is fixed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct DeliveryRecord {
    /// The key is the HMAC of the input's name, as in the fingerprint.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) inputs: BTreeMap<String, InputRecord>,
    /// For each Secret's name, the latest occasions for which the workload was restarted.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) occasions: BTreeMap<String, Vec<String>>,
    /// The stamp that certshift last set in the Pod template. If that is gone, a restart was undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) stamp: Option<String>,
}

/// What is known about the content of one input that the Pods were given.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct InputRecord {
    /// The tags of the source's keys, for an input that takes all of them at the start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) keys: Option<BTreeSet<String>>,
    /// The source's time of writing, if a key was removed since. A removal does not move that time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) removal_after: Option<Timestamp>,
    /// The source's time of writing when it was first recorded, until a change has been delivered.
    /// An older Pod is only assumed to have that content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) assumed_from: Option<Timestamp>,
    /// The tag of the key, if KEDA is told to read one that does not exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) absent_key: Option<String>,
    /// When the certificate in `tls.crt` expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) expires: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) immutable: Option<Immutable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) missed: Option<MissedChange>,
}

/// A kubelet that has seen a source as immutable keeps that copy while any Pod on its node uses it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Immutable {
    Unchanged,
    /// An object with the same name now has other content.
    Replaced,
}

/// A change that only a restart could deliver, where the policy or the window allowed none.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct MissedChange {
    /// The HMAC of the content that the Pods kept.
    pub(super) kept: String,
    /// When that content was replaced, by the API server's clock.
    pub(super) since: Option<Timestamp>,
}

impl StoredAnnotations {
    pub(super) fn of(metadata: &ObjectMeta) -> Self {
        let text = |name| metadata.annotation(name).map(str::to_owned);
        Self { fingerprint: text(FINGERPRINT), delivery: text(DELIVERY) }
    }

    pub(super) fn record(&self) -> DeliveryRecord {
        self.delivery.as_deref().and_then(record::decode_line).unwrap_or_default()
    }

    pub(super) fn add_to(&self, patch: MergePatch) -> MergePatch {
        patch
            .annotation(FINGERPRINT, self.fingerprint.as_deref())
            .annotation(DELIVERY, self.delivery.as_deref())
    }
}

impl Record for DeliveryRecord {
    const VERSION: u32 = 1;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_stays_as_it_is() {
        let text = r#"{"version":1,"inputs":{"d4":{"keys":["0a"],"removal_after":"2025-01-01T00:00:00Z","assumed_from":"2025-01-01T00:00:00Z","absent_key":"1b","expires":"2027-01-01T00:00:00Z","immutable":"replaced","missed":{"kept":"fd","since":"2026-01-01T00:00:00Z"}}},"occasions":{"tls":["a"]},"stamp":"2026-01-01T00:00:00.000Z"}"#;
        let opened: DeliveryRecord = record::decode_line(text).unwrap();
        assert_eq!(record::encode_line(&opened), text);
    }
}
