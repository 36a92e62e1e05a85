//! Begins a rolling restart, and follows it to its end.

use std::time::Duration;

use certshift_core::{Code, Problem, duration};
use certshift_kube::annotations::RESTARTED_AT;
use certshift_kube::objects::{ObjectMetaExt, Workload};
use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, Kind, ObjectRef};
use certshift_runtime::Backoff;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::Serialize;

use super::OnChangePolicy;
use crate::reconcile::Permit;

const POLL_BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(3));

/// How a workload is made to replace its Pods.
#[derive(Clone, Copy, PartialEq, Eq)]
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
                let annotations = Some([(RESTARTED_AT.to_owned(), format!("{now:.3}"))].into());
                let metadata = Some(ObjectMeta { annotations, ..ObjectMeta::default() });
                RestartPatch::Template(Box::new(PodTemplateSpec { metadata, spec: None }))
            }
        };
        MergePatch::default().spec(&spec)
    }
}

/// When certshift last restarted `workload` through its Pod template.
pub(crate) fn last_restart(workload: &Workload) -> Option<Timestamp> {
    workload.template_annotations().get(RESTARTED_AT)?.parse().ok()
}

/// A restart that has begun. It keeps its slot until it is dropped.
pub(crate) struct RunningRollout {
    _slot: Permit,
    began: Timestamp,
    method: RestartMethod,
}

impl RunningRollout {
    pub(crate) fn new(slot: Permit, began: Timestamp, method: RestartMethod) -> Self {
        Self { _slot: slot, began, method }
    }

    /// Waits for the end, and returns how long the rollout took. Returns `None` if the workload was
    /// deleted or paused meanwhile.
    pub(crate) async fn follow(
        &self,
        client: &ApiClient,
        object: &ObjectRef,
        timeout: Duration,
    ) -> Result<Option<Duration>, Problem> {
        let mut backoff = POLL_BACKOFF;
        loop {
            // The timeout is checked first, since each change of the workload starts this loop again.
            if self.elapsed() > timeout {
                return Err(stuck(
                    object,
                    &format!("it has taken over {}", duration::format(timeout)),
                ));
            }
            tokio::time::sleep(backoff.pause()).await;
            let elapsed = self.elapsed();
            let workload: Workload = match client.get(object).await {
                Ok(Some(workload)) => workload,
                Ok(None) => return Ok(None),
                Err(_) => continue,
            };
            if self.method == RestartMethod::TemplateAnnotation && last_restart(&workload).is_none()
            {
                return Err(undone(object, &workload));
            } else if workload.is_rolled_out {
                return Ok(Some(elapsed));
            } else if workload.paused_reason.is_some() {
                return Ok(None);
            } else if let Some(message) = &workload.deadline_exceeded {
                return Err(stuck(object, message));
            }
        }
    }

    fn elapsed(&self) -> Duration {
        duration::between(self.began, Timestamp::now())
    }
}

fn stuck(object: &ObjectRef, why: &str) -> Problem {
    let fix = format!(
        "see kubectl -n {} describe {} {}",
        object.namespace,
        object.kind.resource(),
        object.name
    );
    Problem::new(Code::RolloutStuck, object, format!("has not finished its restart: {why}"), fix)
}

fn undone(object: &ObjectRef, workload: &Workload) -> Problem {
    let manager = workload.metadata.other_manager("template").unwrap_or("another manager");
    let message = format!("had its restart undone by {manager}, which rewrites its Pod template");
    let fix = format!("restart it through {manager}, or use certshift.dev/on-change: reload");
    Problem::new(Code::FieldConflict, object, message, fix)
}
