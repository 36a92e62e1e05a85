//! The status of a `ServiceCertificate`. It changes only when something has, so that an operator
//! at rest writes nothing.

use certshift_core::CertificateSummary;
use certshift_core::Problem;
use certshift_core::gate::{Phase, Verdict};
use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};

use certshift_kube::legacy::whole_second;

pub(super) const READY: &str = "Ready";
pub(super) const VERIFIED: &str = "Verified";

/// What was last seen.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[schemars(!default)]
pub struct Status {
    #[schemars(with = "Option<i64>")]
    pub observed_generation: i64,
    /// Steady, Trusting, Switching or Retiring.
    #[schemars(with = "Option<String>")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// When the phase began.
    #[schemars(with = "Option<String>")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// What is being waited for.
    #[schemars(with = "Option<String>")]
    pub reason: String,
    /// The bundles and Pods that hold the rotation up.
    #[schemars(with = "Option<Vec<String>>")]
    pub held_by: Vec<String>,
    /// The certificate in the Secret.
    #[schemars(with = "Option<Open>")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaf: Option<CertificateSummary>,
    /// The CAs, oldest first.
    #[schemars(with = "Option<Vec<Open>>")]
    pub authorities: Vec<CertificateSummary>,
    /// The webhooks and APIServices that call the Services.
    #[schemars(with = "Option<Vec<Bundle>>")]
    pub bundles: Vec<Bundle>,
    /// What is known of each Pod, worst first.
    #[schemars(with = "Option<Vec<Open>>")]
    pub consumers: Vec<Verdict>,
    /// What is wrong, each with its fix.
    #[schemars(with = "Option<Vec<Open>>")]
    pub problems: Vec<Problem>,
    /// Ready: the Secret is written and the bundles are injected. Verified: every Pod is current.
    #[schemars(with = "Option<Vec<Condition>>")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub struct Bundle {
    pub name: String,
    pub injected: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
    #[schemars(with = "String")]
    pub last_transition_time: Timestamp,
}

impl Status {
    pub(super) fn or_empty<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(serde_json::from_value(Deserialize::deserialize(from)?).unwrap_or_default())
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// `holds` is `None` for Unknown.
    pub(super) fn set(&mut self, kind: &str, holds: Option<bool>, reason: &str, message: String) {
        let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = self.condition(kind).filter(|old| old.status == status);
        let condition = Condition {
            kind: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message,
            observed_generation: self.observed_generation,
            last_transition_time: unchanged
                .map_or_else(whole_second, |old| old.last_transition_time),
        };
        self.conditions.retain(|old| old.kind != kind);
        self.conditions.push(condition);
    }
}

/// An object with the same fields as in `certshift status -o json`.
struct Open;

impl JsonSchema for Open {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Open".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
    }
}
