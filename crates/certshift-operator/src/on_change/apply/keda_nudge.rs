//! Makes the writes of a nudge.

use certshift_core::{Code, Problem};
use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, ApiError, ObjectRef};

use crate::on_change::observe::ScaledResource;
use crate::on_change::plan::undo_nudge_patch;
use crate::reconcile::ReconcileError;

/// One write puts the value back, and one gives the field back to its owners.
const MAX_UNDO_WRITES: usize = 2;

/// Writes `patch`, and returns the object as it was stored.
pub(super) async fn write(
    client: &ApiClient,
    object: &ObjectRef,
    patch: MergePatch,
) -> Result<ScaledResource, ReconcileError> {
    client.merge_patch_and_get(object, patch).await.map_err(|error| refused(object, error))
}

/// Takes a nudge back. If KEDA has written its status meanwhile, the next reconcile does the rest.
pub(super) async fn undo(
    client: &ApiClient,
    object: &ObjectRef,
    mut scaled: ScaledResource,
) -> Result<(), ReconcileError> {
    for _ in 0..MAX_UNDO_WRITES {
        let Some(patch) = undo_nudge_patch(&scaled) else { break };
        scaled = match write(client, object, patch).await {
            Err(ReconcileError::Conflict) => break,
            result => result?,
        };
    }
    Ok(())
}

/// KEDA's webhook checks the whole object at each write, so it may refuse one for an older fault.
fn refused(object: &ObjectRef, error: ApiError) -> ReconcileError {
    let cause = error.failure.to_string();
    match error.into() {
        ReconcileError::Problem(problem) if problem.code == Code::CannotWrite => {
            let message = format!("cannot be nudged, because the write is refused: {cause}");
            let fix = "correct what the refusal names; certshift keeps trying";
            Problem::new(Code::CannotNudge, object, message, fix).into()
        }
        other => other,
    }
}
