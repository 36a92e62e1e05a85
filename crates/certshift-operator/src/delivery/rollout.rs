//! The write that makes a workload replace its Pods.

use certshift_kube::Kind;
use certshift_kube::annotations::RESTARTED_AT;
use certshift_kube::objects::Workload;
use certshift_kube::patch::MergePatch;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::Serialize;

use super::OnChangePolicy;

/// How a workload is made to replace its Pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RestartMethod {
    /// An annotation on the Pod template changes, as with `kubectl rollout restart`.
    TemplateAnnotation,
    /// An Argo Rollout's `spec.restartAt` is set.
    RestartAt,
}

/// The one field of a workload's `spec` that a restart writes.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum RestartPatch {
    Template(Box<PodTemplateSpec>),
    RestartAt(Time),
}

impl RestartMethod {
    pub(crate) fn of(kind: Kind, workload: &Workload, policy: &OnChangePolicy) -> Self {
        let is_in_place = workload.workload_ref.is_some()
            || policy.reloader_rules().is_some_and(|rules| rules.restarts_in_place);
        if kind == Kind::Rollout && is_in_place {
            Self::RestartAt
        } else {
            Self::TemplateAnnotation
        }
    }

    pub(crate) fn patch(self, now: Timestamp) -> MergePatch {
        let spec = match self {
            Self::RestartAt => RestartPatch::RestartAt(Time(now)),
            Self::TemplateAnnotation => {
                let annotations = Some([(RESTARTED_AT.to_owned(), restart_stamp(now))].into());
                let metadata = Some(ObjectMeta { annotations, ..ObjectMeta::default() });
                RestartPatch::Template(Box::new(PodTemplateSpec { metadata, spec: None }))
            }
        };
        MergePatch::default().spec(&spec)
    }
}

/// The value of `certshift.dev/restarted-at`. It comes from the leader's clock, so it is compared
/// with other stamps for equality only.
pub(crate) fn restart_stamp(now: Timestamp) -> String {
    format!("{now:.3}")
}
