//! Finds the restarts that an earlier leader began, so that they count against `--max-rollouts`.

use std::time::Duration;

use certshift_core::duration;
use certshift_kube::annotations::RESTARTED_AT;
use certshift_kube::objects::{ManagedFieldsExt, ObjectMetaExt, Workload};
use certshift_kube::{ApiError, Kind, ObjectRef};
use jiff::Timestamp;

use crate::context::{Context, LEADER_LEASE};
use crate::delivery::RestartMethod;

pub(crate) struct UnfinishedRestart {
    pub(crate) object: ObjectRef,
    pub(crate) method: RestartMethod,
    pub(crate) age: Duration,
}

/// Returns the youngest first. Ages come from the API server's clock alone: the managed fields of
/// the Lease, which this leader has just written, tell its present time.
pub(crate) async fn unfinished_restarts(
    context: &Context,
) -> Result<Vec<UnfinishedRestart>, ApiError> {
    let lease = Kind::Lease.named(&context.state_namespace, LEADER_LEASE);
    let lease = unless_forbidden(context.client.get_metadata(&lease).await)?;
    let Some(now) = lease.and_then(|it| it.last_written()) else { return Ok(Vec::new()) };
    let mut found = Vec::new();
    for kind in Workload::KINDS {
        let visit = |workload: Workload| {
            let Some((method, began)) = last_restart(&workload) else { return };
            let age = duration::between(began, now);
            // Long after a restart, a Pod that is not ready has some other cause.
            if age < context.settings.on_change.rollout_timeout || workload.is_replacing_pods() {
                found.push(UnfinishedRestart {
                    object: kind.object(&workload.metadata),
                    method,
                    age,
                });
            }
        };
        unless_forbidden(context.client.for_each(kind, &context.scope(), visit).await)?;
    }
    found.sort_by_key(|restart| restart.age);
    Ok(found)
}

/// How and when certshift restarted a workload that is not rolled out, unless someone has written
/// its Pod template since.
fn last_restart(workload: &Workload) -> Option<(RestartMethod, Timestamp)> {
    if workload.is_rolled_out || workload.paused_reason.is_some() || workload.awaits_promotion {
        return None;
    }
    let entries = workload.metadata.managed_fields();
    let ours = entries.iter().find(|entry| entry.is_ours())?;
    let method = if ours.owns(RESTARTED_AT) {
        RestartMethod::TemplateAnnotation
    } else {
        ours.owns("restartAt").then_some(RestartMethod::RestartAt)?
    };
    let is_superseded = entries.iter().any(|it| it.owns("template") && it.time() > ours.time());
    (!is_superseded).then(|| (method, ours.time()))
}

/// The watch of a kind that may not be read reports that.
fn unless_forbidden<T: Default>(result: Result<T, ApiError>) -> Result<T, ApiError> {
    result.or_else(|error| if error.is_forbidden() { Ok(T::default()) } else { Err(error) })
}
