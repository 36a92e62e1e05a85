//! Deployments, StatefulSets, DaemonSets and Argo Rollouts.

use serde::Deserialize;
use serde_json::Value;

use super::{Condition, Meta, Selector, Template, text_at};
use crate::legacy::api::Kind;

pub const WORKLOAD_KINDS: [Kind; 4] =
    [Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet, Kind::Rollout];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub metadata: Meta,
    pub spec: Spec,
    status: Value,
    /// Those of the Deployment whose template a Rollout borrows.
    #[serde(skip)]
    pub lender_annotations: super::Strings,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub selector: Selector,
    pub template: Template,
    /// A Rollout may borrow a Deployment's template.
    pub workload_ref: Option<super::Owner>,
    replicas: Option<i64>,
    paused: bool,
    update_strategy: Value,
    restart_at: String,
}

impl Workload {
    /// Why a changed template replaces no Pod by itself, if so.
    pub fn stands_still(&self) -> Option<&'static str> {
        if self.spec.paused {
            Some("it is paused")
        } else if text_at(&self.spec.update_strategy, "/type") == "OnDelete" {
            Some("its update strategy is OnDelete")
        } else {
            None
        }
    }

    /// Whether every Pod that should be is on the latest template, and available.
    pub fn is_rolled_out(&self, kind: Kind) -> bool {
        let count = |name| self.status.get(name).and_then(Value::as_i64).unwrap_or(0);
        let wanted = self.spec.replicas.unwrap_or(1);
        // A Rollout gives it as text.
        let observed = text_at(&self.status, "/observedGeneration").parse();
        observed.unwrap_or_else(|_| count("observedGeneration")) >= self.metadata.generation
            && match kind {
                Kind::DaemonSet => {
                    count("updatedNumberScheduled").min(count("numberAvailable"))
                        >= count("desiredNumberScheduled")
                }
                Kind::StatefulSet => {
                    let kept = self.spec.update_strategy.pointer("/rollingUpdate/partition");
                    count("readyReplicas") >= wanted
                        && count("updatedReplicas")
                            >= wanted - kept.and_then(Value::as_i64).unwrap_or(0)
                }
                Kind::Rollout => {
                    text_at(&self.status, "/phase") == "Healthy"
                        && text_at(&self.status, "/restartedAt") == self.spec.restart_at
                }
                _ => {
                    count("updatedReplicas") >= wanted.max(count("replicas"))
                        && count("availableReplicas") >= count("updatedReplicas")
                }
            }
    }

    /// What its controller says, once it has given the rollout up.
    pub fn failure(&self) -> Option<String> {
        let conditions = Vec::<Condition>::deserialize(self.status.get("conditions")?).ok()?;
        let is_current = self.status.get("observedGeneration").is_some_and(|observed| {
            observed.to_string().trim_matches('"') == self.metadata.generation.to_string()
        });
        let given_up = |each: &Condition| is_current && each.reason == "ProgressDeadlineExceeded";
        conditions.into_iter().find(given_up).map(|condition| condition.message)
    }
}
