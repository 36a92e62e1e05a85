//! The status of a `ServiceCertificate`. It holds no relative times, so an operator at rest writes
//! nothing. Doc comments on its fields become the descriptions in the CRD.

use certshift_core::gate::{Phase, Verdict};
use certshift_core::{CertificateSummary, Problem};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::{Condition, HasConditions};
use crate::schema::OpenObject;

/// What the operator last observed.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[schemars(!default)]
pub struct ServiceCertificateStatus {
    /// The generation of the spec that this status describes. It is 0 until an operator has seen it.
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
    /// What the operator is waiting for.
    #[schemars(with = "Option<String>")]
    pub reason: String,
    /// The bundles and Pods that the rotation is waiting for.
    #[schemars(with = "Option<Vec<String>>")]
    pub held_by: Vec<String>,
    /// The Services of the spec that no other ServiceCertificate has claimed.
    #[schemars(with = "Option<Vec<String>>")]
    pub services: Vec<String>,
    /// The ClusterAuthority that signs the certificate, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authority: Option<String>,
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
    /// The verdict on each Pod, worst first.
    #[schemars(with = "Option<Vec<OpenObject>>")]
    pub consumers: Vec<Verdict>,
    /// The errors and warnings, each with its fix.
    #[schemars(with = "Option<Vec<OpenObject>>")]
    pub problems: Vec<Problem>,
    /// Ready: the Secret has a usable leaf and the bundles are injected. Verified: every Pod is current.
    /// Reconciling or Stalled is present while Ready is not true.
    #[schemars(with = "Option<Vec<Condition>>")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub struct BundleStatus {
    pub name: String,
    pub injected: bool,
}

impl HasConditions for ServiceCertificateStatus {
    fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> (&mut Vec<Condition>, i64) {
        (&mut self.conditions, self.observed_generation)
    }
}
