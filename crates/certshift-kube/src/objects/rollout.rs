//! The fields that certshift reads of an Argo Rollout.

use k8s_openapi::api::apps::v1::DeploymentCondition;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Rollout {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: RolloutSpec,
    pub(super) status: RolloutStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RolloutSpec {
    pub(super) selector: Option<LabelSelector>,
    pub(super) template: PodTemplateSpec,
    pub(super) workload_ref: Option<WorkloadRef>,
    pub(super) replicas: Option<i32>,
    pub(super) paused: bool,
    pub(super) restart_at: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RolloutStatus {
    /// Argo writes this number as text.
    observed_generation: Option<IntOrString>,
    pub(super) phase: String,
    pub(super) replicas: i32,
    pub(super) updated_replicas: i32,
    pub(super) restarted_at: String,
    /// They have the fields and reasons of a Deployment's.
    pub(super) conditions: Vec<DeploymentCondition>,
}

impl RolloutStatus {
    pub(super) fn observed_generation(&self) -> Option<i64> {
        match self.observed_generation.as_ref()? {
            IntOrString::Int(number) => Some((*number).into()),
            IntOrString::String(text) => text.parse().ok(),
        }
    }
}

/// A reference to a workload in the same namespace, as Argo and KEDA write it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadRef {
    pub api_version: String,
    pub kind: String,
    pub name: String,
}
