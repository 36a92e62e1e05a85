//! What Deployments, StatefulSets, DaemonSets and Argo Rollouts have in common.

use k8s_openapi::api::apps::v1::{
    DaemonSet, Deployment, DeploymentCondition, ReplicaSet, StatefulSet,
};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::DynamicObject;
use kube::core::Selector;

use super::rollout::Rollout;
use super::{ObjectMetaExt, StringMap, WorkloadRef, selector_of};
use crate::{FromObject, Kind};

const PAUSED: &str = "it is paused";
const ON_DELETE: &str = "its update strategy is OnDelete";

#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub metadata: ObjectMeta,
    pub selector: Selector,
    pub template: PodTemplateSpec,
    /// The workload whose Pod template a Rollout uses in place of its own.
    pub workload_ref: Option<WorkloadRef>,
    /// Why a changed template replaces no Pod by itself, if so.
    pub paused_reason: Option<&'static str>,
    /// Whether every Pod that should be on the latest template is, and is available.
    pub is_rolled_out: bool,
    /// The controller's message, once the rollout has passed its progress deadline.
    pub deadline_exceeded: Option<String>,
    /// Whether its controller has seen the present spec.
    pub is_observed: bool,
    pub pods: PodCounts,
    /// Whether a Rollout has stopped at a canary step, or before a blue-green promotion.
    pub awaits_promotion: bool,
}

/// How many Pods a workload should have, and how many its controller has last counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct PodCounts {
    pub wanted: i32,
    pub existing: i32,
    /// These are on the latest template that the controller has seen.
    pub updated: i32,
}

impl Workload {
    /// The kinds that certshift can restart. A ReplicaSet can be read as a `Workload` too.
    pub const KINDS: [Kind; 4] =
        [Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet, Kind::Rollout];

    /// The kind that an owner or workload reference names, if it can be read as a `Workload`.
    pub fn kind_named(api_version: &str, name: &str) -> Option<Kind> {
        let group = api_version.split_once('/').map(|(group, _)| group);
        let mut known = Self::KINDS.into_iter().chain([Kind::ReplicaSet]);
        known.find(|kind| kind.name() == name && group.is_none_or(|group| group == kind.group()))
    }

    /// Whether a Pod is still to be made from the present template, or one of another is left.
    pub fn is_replacing_pods(&self) -> bool {
        !self.is_observed || self.pods.updated < self.pods.wanted.max(self.pods.existing)
    }

    pub fn template_annotations(&self) -> &StringMap {
        static EMPTY: StringMap = StringMap::new();
        self.template.metadata.as_ref().map_or(&EMPTY, ObjectMetaExt::annotations)
    }
}

impl FromObject for Workload {
    fn from_object(kind: Kind, object: DynamicObject) -> Option<Self> {
        match kind {
            Kind::Deployment => Deployment::from_object(kind, object).map(Self::from),
            Kind::StatefulSet => StatefulSet::from_object(kind, object).map(Self::from),
            Kind::DaemonSet => DaemonSet::from_object(kind, object).map(Self::from),
            Kind::ReplicaSet => ReplicaSet::from_object(kind, object).map(Self::from),
            Kind::Rollout => Rollout::from_object(kind, object).map(Self::from),
            _ => None,
        }
    }
}

impl From<Deployment> for Workload {
    fn from(Deployment { metadata, spec, status }: Deployment) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let updated = status.updated_replicas.unwrap_or(0);
        let conditions = status.conditions.unwrap_or_default();
        Self {
            selector: selector_of(Some(&spec.selector)),
            template: spec.template,
            workload_ref: None,
            is_observed: is_observed(&metadata, status.observed_generation),
            pods: PodCounts {
                wanted: spec.replicas.unwrap_or(1),
                existing: status.replicas.unwrap_or(0),
                updated,
            },
            awaits_promotion: false,
            paused_reason: (spec.paused == Some(true)).then_some(PAUSED),
            is_rolled_out: is_observed(&metadata, status.observed_generation)
                && updated >= spec.replicas.unwrap_or(1).max(status.replicas.unwrap_or(0))
                && status.available_replicas.unwrap_or(0) >= updated,
            deadline_exceeded: deadline_exceeded(&metadata, status.observed_generation, conditions),
            metadata,
        }
    }
}

impl From<StatefulSet> for Workload {
    fn from(StatefulSet { metadata, spec, status }: StatefulSet) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let (wanted, strategy) =
            (spec.replicas.unwrap_or(1), spec.update_strategy.unwrap_or_default());
        // Pods below the partition stay on the old template.
        let partition = strategy.rolling_update.and_then(|update| update.partition).unwrap_or(0);
        Self {
            selector: selector_of(Some(&spec.selector)),
            template: spec.template,
            paused_reason: (strategy.type_.as_deref() == Some("OnDelete")).then_some(ON_DELETE),
            is_rolled_out: is_observed(&metadata, status.observed_generation)
                && status.ready_replicas.unwrap_or(0) >= wanted
                && status.updated_replicas.unwrap_or(0) >= wanted.saturating_sub(partition),
            is_observed: is_observed(&metadata, status.observed_generation),
            pods: PodCounts {
                wanted,
                existing: status.replicas,
                updated: status.updated_replicas.unwrap_or(0),
            },
            metadata,
            ..Self::default()
        }
    }
}

impl From<DaemonSet> for Workload {
    fn from(DaemonSet { metadata, spec, status }: DaemonSet) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let strategy = spec.update_strategy.unwrap_or_default();
        let done = status.updated_number_scheduled.min(status.number_available).unwrap_or(0);
        Self {
            selector: selector_of(Some(&spec.selector)),
            template: spec.template,
            paused_reason: (strategy.type_.as_deref() == Some("OnDelete")).then_some(ON_DELETE),
            is_rolled_out: is_observed(&metadata, status.observed_generation)
                && done >= status.desired_number_scheduled,
            is_observed: is_observed(&metadata, status.observed_generation),
            pods: PodCounts {
                wanted: status.desired_number_scheduled,
                existing: status.current_number_scheduled,
                updated: status.updated_number_scheduled.unwrap_or(0),
            },
            metadata,
            ..Self::default()
        }
    }
}

/// A ReplicaSet never replaces its Pods, so only its selector and its template matter.
impl From<ReplicaSet> for Workload {
    fn from(ReplicaSet { metadata, spec, .. }: ReplicaSet) -> Self {
        let spec = spec.unwrap_or_default();
        let (selector, template) =
            (selector_of(Some(&spec.selector)), spec.template.unwrap_or_default());
        Self { metadata, selector, template, ..Self::default() }
    }
}

impl From<Rollout> for Workload {
    fn from(Rollout { metadata, spec, status }: Rollout) -> Self {
        let observed = status.observed_generation();
        Self {
            selector: selector_of(spec.selector.as_ref()),
            template: spec.template,
            workload_ref: spec.workload_ref,
            paused_reason: spec.paused.then_some(PAUSED),
            is_rolled_out: is_observed(&metadata, observed)
                && status.phase == "Healthy"
                && status.restarted_at == spec.restart_at,
            is_observed: is_observed(&metadata, observed),
            pods: PodCounts {
                wanted: spec.replicas.unwrap_or(1),
                existing: status.replicas,
                updated: status.updated_replicas,
            },
            awaits_promotion: is_observed(&metadata, observed)
                && status.phase == "Paused"
                && !spec.paused,
            deadline_exceeded: deadline_exceeded(&metadata, observed, status.conditions),
            metadata,
        }
    }
}

fn is_observed(metadata: &ObjectMeta, observed_generation: Option<i64>) -> bool {
    observed_generation.unwrap_or(0) >= metadata.generation()
}

/// A condition counts only if the controller set it for the present generation.
fn deadline_exceeded(
    metadata: &ObjectMeta,
    observed_generation: Option<i64>,
    conditions: Vec<DeploymentCondition>,
) -> Option<String> {
    let is_exceeded = |condition: &DeploymentCondition| {
        condition.reason.as_deref() == Some("ProgressDeadlineExceeded")
    };
    let condition = conditions.into_iter().find(is_exceeded)?;
    (observed_generation == Some(metadata.generation()))
        .then(|| condition.message.unwrap_or_default())
}
