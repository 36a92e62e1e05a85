//! The status of a `ServiceCertificate`. It holds no relative times, so an operator at rest writes
//! nothing. Doc comments on its fields become the descriptions in the CRD.

use certshift_core::gate::{Phase, Verdict};
use certshift_core::{CertificateSummary, Problem, duration};
use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// What was last seen.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[schemars(!default)]
pub struct ServiceCertificateStatus {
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
    /// The Services of the spec that no other ServiceCertificate has.
    #[schemars(with = "Option<Vec<String>>")]
    pub services: Vec<String>,
    /// The certificate in the Secret.
    #[schemars(with = "Option<OpenObject>")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaf: Option<CertificateSummary>,
    /// The CAs, oldest first.
    #[schemars(with = "Option<Vec<OpenObject>>")]
    pub authorities: Vec<CertificateSummary>,
    /// The webhooks and APIServices that call the Services.
    #[schemars(with = "Option<Vec<BundleStatus>>")]
    pub bundles: Vec<BundleStatus>,
    /// What is known of each Pod, worst first.
    #[schemars(with = "Option<Vec<OpenObject>>")]
    pub consumers: Vec<Verdict>,
    /// What is wrong, each with its fix.
    #[schemars(with = "Option<Vec<OpenObject>>")]
    pub problems: Vec<Problem>,
    /// Ready: the Secret has a usable leaf and the bundles are injected. Verified: every Pod is current.
    #[schemars(with = "Option<Vec<Condition>>")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub struct BundleStatus {
    pub name: String,
    pub injected: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    #[schemars(with = "String")]
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
    #[schemars(with = "String")]
    pub last_transition_time: Timestamp,
}

/// The conditions that certshift sets. `Condition::kind` stays text, so that a condition from
/// another controller or a later release is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionType {
    Ready,
    Verified,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConditionStatus {
    True,
    False,
    #[serde(other)]
    Unknown,
}

/// The reasons of the `Verified` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VerifiedReason {
    Current,
    Stale,
    Unverified,
    StillTrusts,
    NoConsumers,
    NoEndpoints,
    NotReady,
}

impl ServiceCertificateStatus {
    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind.as_str())
    }

    /// The transition time changes to `now` only if the condition's status does.
    pub fn set_condition(
        &mut self,
        kind: ConditionType,
        status: ConditionStatus,
        reason: &str,
        message: String,
        now: Timestamp,
    ) {
        let unchanged = self.condition(kind).filter(|old| old.status == status);
        let condition = Condition {
            kind: kind.as_str().to_owned(),
            status,
            reason: reason.to_owned(),
            message,
            observed_generation: self.observed_generation,
            last_transition_time: unchanged
                .map_or(duration::whole_second(now), |old| old.last_transition_time),
        };
        self.conditions.retain(|old| old.kind != kind.as_str());
        self.conditions.push(condition);
    }
}

impl ConditionType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ready => "Ready",
            Self::Verified => "Verified",
        }
    }
}

impl ConditionStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

impl VerifiedReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Current => "Current",
            Self::Stale => "Stale",
            Self::Unverified => "Unverified",
            Self::StillTrusts => "StillTrusts",
            Self::NoConsumers => "NoConsumers",
            Self::NoEndpoints => "NoEndpoints",
            Self::NotReady => "NotReady",
        }
    }

    pub fn status(self) -> ConditionStatus {
        match self {
            Self::Current => ConditionStatus::True,
            Self::Stale | Self::StillTrusts => ConditionStatus::False,
            Self::Unverified | Self::NoConsumers | Self::NoEndpoints | Self::NotReady => {
                ConditionStatus::Unknown
            }
        }
    }
}

/// An object with the same fields as in `certshift status -o json`.
struct OpenObject;

impl JsonSchema for OpenObject {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "OpenObject".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
    }
}
