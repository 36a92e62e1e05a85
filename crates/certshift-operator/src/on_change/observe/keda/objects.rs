//! The fields that certshift reads of KEDA's objects.

use std::collections::BTreeMap;

use certshift_kube::Kind;
use certshift_kube::objects::WorkloadRef;
use k8s_openapi::api::batch::v1::JobSpec;
use k8s_openapi::api::core::v1::SecretKeySelector;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Map, Value};

/// A ScaledObject or a ScaledJob.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ScaledResource {
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: ScaledSpec,
}

impl ScaledResource {
    pub(crate) const KINDS: [Kind; 2] = [Kind::ScaledObject, Kind::ScaledJob];
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ScaledSpec {
    pub(super) triggers: Vec<Trigger>,
    // A ScaledObject has the first of these, and a ScaledJob the other two.
    pub(super) scale_target_ref: ScaleTargetRef,
    pub(super) job_target_ref: JobSpec,
    pub(super) env_source_container_name: String,
    // A nudge sets one of these for a moment.
    pub(crate) initial_cooldown_period: Option<i64>,
    pub(crate) cooldown_period: Option<i64>,
    pub(crate) polling_interval: Option<i64>,
    pub(crate) advanced: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ScaleTargetRef {
    #[serde(flatten)]
    pub(super) workload: WorkloadRef,
    pub(super) env_source_container_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Trigger {
    pub(super) metadata: BTreeMap<String, String>,
    pub(super) authentication_ref: Option<AuthenticationRef>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AuthenticationRef {
    pub(super) kind: String,
    pub(super) name: String,
}

/// A TriggerAuthentication or a ClusterTriggerAuthentication. Its spec stays JSON, because all of it
/// is fingerprinted, also the fields that a later KEDA adds.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TriggerAuthentication {
    spec: Value,
}

/// The places from which an authentication takes its values.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct AuthenticationSources {
    pub(super) secret_target_ref: Vec<SecretKeySelector>,
    /// KEDA gives these the same fields as those for Secrets.
    pub(super) config_map_target_ref: Vec<SecretKeySelector>,
    pub(super) env: Vec<ContainerVariable>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerVariable {
    pub(super) container_name: String,
    pub(super) name: String,
}

impl TriggerAuthentication {
    /// The spec as JSON with sorted keys.
    pub(super) fn canonical_spec(&self) -> String {
        let mut sorted = self.spec.clone();
        sorted.sort_all_objects();
        sorted.to_string()
    }

    pub(super) fn sources(&self) -> AuthenticationSources {
        let mut sources = AuthenticationSources::deserialize(&self.spec).unwrap_or_default();
        collect_secret_key_refs(&self.spec, &mut sources.secret_target_ref);
        sources
    }
}

/// Finds the credentials of the cloud vaults and of OAuth2, and whatever KEDA adds in the same form.
fn collect_secret_key_refs(value: &Value, found: &mut Vec<SecretKeySelector>) {
    match value {
        Value::Object(fields) => {
            found.extend(
                fields.get("secretKeyRef").and_then(|it| SecretKeySelector::deserialize(it).ok()),
            );
            fields.values().for_each(|field| collect_secret_key_refs(field, found));
        }
        Value::Array(items) => items.iter().for_each(|item| collect_secret_key_refs(item, found)),
        _ => {}
    }
}
