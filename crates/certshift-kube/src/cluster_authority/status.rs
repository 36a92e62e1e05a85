//! The status of a `ClusterAuthority`. Its lists are cut, so its size does not follow the cluster's.
//! Doc comments on its fields become the descriptions in the CRD.

use certshift_core::gate::{Phase, Verdict};
use certshift_core::{CertificateSummary, Problem};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::{Condition, HasConditions};
use crate::schema::OpenObject;
use crate::service_certificate::BundleStatus;

/// What the operator last observed.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[schemars(!default)]
pub struct ClusterAuthorityStatus {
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
    /// The first of the workloads, bundles and certificates that the rotation is waiting for.
    #[schemars(with = "Option<Vec<String>>")]
    pub held_by: Vec<String>,
    /// The totals. Each list in this status has at most 100 entries.
    #[schemars(with = "Option<Counts>")]
    pub counts: Counts,
    /// The CAs, oldest first.
    #[schemars(with = "Option<Vec<OpenObject>>")]
    pub authorities: Vec<CertificateSummary>,
    /// The CAs that every bundle should hold, as PEM.
    #[schemars(with = "Option<String>")]
    pub bundle: String,
    /// The ConfigMaps and caBundles, those that are not written first.
    #[schemars(with = "Option<Vec<BundleStatus>>")]
    pub bundles: Vec<BundleStatus>,
    /// The verdict on each workload, worst first.
    #[schemars(with = "Option<Vec<OpenObject>>")]
    pub consumers: Vec<Verdict>,
    /// The errors and warnings, each with its fix.
    #[schemars(with = "Option<Vec<OpenObject>>")]
    pub problems: Vec<Problem>,
    /// Ready: the CA can be used. Verified: every Pod is current. NamesIsolated: no namespace can get another's names.
    /// Reconciling or Stalled is present while Ready is not true.
    #[schemars(with = "Option<Vec<Condition>>")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    /// The selected namespaces.
    #[schemars(with = "i64")]
    pub namespaces: usize,
    /// The ServiceCertificates, and cert-manager's Certificates.
    #[schemars(with = "i64")]
    pub certificates: usize,
    /// How many things hold the rotation up.
    #[schemars(with = "i64")]
    pub held_by: usize,
    #[schemars(with = "i64")]
    pub current_pods: usize,
    #[schemars(with = "i64")]
    pub unverified_pods: usize,
    #[schemars(with = "i64")]
    pub stale_pods: usize,
}

impl HasConditions for ClusterAuthorityStatus {
    fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> (&mut Vec<Condition>, i64) {
        (&mut self.conditions, self.observed_generation)
    }
}
