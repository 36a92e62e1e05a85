//! Makes the two writes of a nudge.

use certshift_core::{Code, Problem};
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, Kind, ObjectRef};

use crate::on_change::observe::ScaledResource;
use crate::on_change::plan::undo_nudge_patch;
use crate::reconcile::ReconcileError;

/// Writes `patch` to `scaled`, and undoes it at once.
pub(crate) async fn nudge(
    client: &ApiClient,
    object: &ObjectRef,
    scaled: &ScaledResource,
    patch: MergePatch,
) -> Result<(), ReconcileError> {
    let nudged: ScaledResource = client.merge_patch_and_get(object, patch).await?;
    match undo_nudge(client, object, &nudged).await {
        // A conflict means that KEDA has written its status already. The next reconcile undoes the nudge.
        Ok(()) | Err(ReconcileError::Conflict) => {}
        Err(error) => return Err(error),
    }
    // The API server drops a field that the CRD does not have, and the generation then stays the same.
    if object.kind == Kind::ScaledObject
        && nudged.metadata.generation() == scaled.metadata.generation()
    {
        let message =
            "keeps its old credentials, because this KEDA does not know the field that was set";
        return Err(Problem::new(
            Code::CannotNudge,
            object,
            message,
            "set --keda-version, and restart keda-operator",
        )
        .into());
    }
    Ok(())
}

pub(crate) async fn undo_nudge(
    client: &ApiClient,
    object: &ObjectRef,
    scaled: &ScaledResource,
) -> Result<(), ReconcileError> {
    match undo_nudge_patch(scaled) {
        Some(patch) => Ok(client.merge_patch(object, patch).await?),
        None => Ok(()),
    }
}
