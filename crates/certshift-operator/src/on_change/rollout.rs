//! Begins a rolling restart, and follows it to its end.

use std::time::Duration;

use certshift_core::{Code, Problem, duration};
use certshift_runtime::Backoff;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::policy::{Policy, Rule};
use super::slots::Slot;
use certshift_kube::legacy::api::{Cluster, Kind, ObjectRef};
use certshift_kube::legacy::objects::Workload;

const RESTARTED_AT: &str = "certshift.dev/restarted-at";

/// The `spec` of the patch that restarts `workload`.
pub(super) fn restart(kind: Kind, workload: &Workload, policy: &Policy) -> Value {
    let now = Timestamp::now();
    let is_in_place = workload.spec.workload_ref.is_some()
        || matches!(&policy.rule, Rule::Reloader(rules) if rules.restarts_in_place);
    if kind == Kind::Rollout && is_in_place {
        return json!({ "restartAt": format!("{now:.0}") });
    }
    json!({ "template": { "metadata": { "annotations": { RESTARTED_AT: format!("{now:.3}") } } } })
}

/// When certshift last restarted it.
pub(super) fn last_restart(workload: &Workload) -> Option<Timestamp> {
    workload.spec.template.metadata.annotation(RESTARTED_AT)?.parse().ok()
}

pub(super) struct Rollout {
    pub(super) _slot: Slot,
    pub(super) began: Timestamp,
    /// Whether it was begun through the Pod template.
    pub(super) is_marked: bool,
}

impl Rollout {
    /// Returns how long it took; nothing if the workload has gone or stands still.
    pub(super) async fn follow(
        &self,
        cluster: &Cluster,
        object: &ObjectRef,
        timeout: Duration,
    ) -> Result<Option<Duration>, Problem> {
        let mut pauses = Backoff::new(Duration::from_millis(250), Duration::from_secs(3));
        let see = format!(
            "see kubectl -n {} describe {} {}",
            object.namespace,
            object.kind.resource(),
            object.name
        );
        let stuck = |why: &str| {
            Problem::new(
                Code::RolloutStuck,
                object,
                format!("has not finished its restart: {why}"),
                &see,
            )
        };
        loop {
            // First, since a stream of changes may never let this get further.
            if duration::between(self.began, Timestamp::now()) > timeout {
                return Err(stuck(&format!("it has taken over {}", duration::format(timeout))));
            }
            tokio::time::sleep(pauses.pause()).await;
            let taken = duration::between(self.began, Timestamp::now());
            match cluster.get::<Workload>(object).await {
                Ok(Some(workload)) if self.is_marked && last_restart(&workload).is_none() => {
                    let rival =
                        workload.metadata.other_manager("template").unwrap_or("another manager");
                    let message = format!(
                        "had its restart undone by {rival}, which rewrites its Pod template"
                    );
                    let fix = format!(
                        "restart it through {rival}, or use certshift.dev/on-change: reload"
                    );
                    return Err(Problem::new(Code::FieldConflict, object, message, fix));
                }
                Ok(Some(workload)) if workload.is_rolled_out(object.kind) => {
                    return Ok(Some(taken));
                }
                Ok(Some(workload)) if workload.stands_still().is_none() => {
                    if let Some(failure) = workload.failure() {
                        return Err(stuck(&failure));
                    }
                }
                Ok(_) => return Ok(None),
                Err(_) => {}
            }
        }
    }
}
