//! Refreshes the volumes of a workload's Pods.

use std::time::Duration;

use certshift_core::Problem;
use certshift_kube::annotations::REFRESHED_AT;
use certshift_kube::{ApiClient, ApiError, ObjectRef};
use jiff::Timestamp;

use super::WorkPermit;
use crate::delivery::{MAX_CONCURRENT_PATCHES, SECOND_WRITE_DELAY, annotate_pods};

/// A workload with more Pods than this queues again for each batch, so that others get a turn.
const PODS_PER_PERMIT: usize = 4 * MAX_CONCURRENT_PATCHES;

/// Returns a warning if the API server refused to annotate a Pod. That Pod gets its files at the
/// kubelet's next sync all the same.
pub(super) async fn refresh_pods(
    client: &ApiClient,
    permit: &mut WorkPermit<'_>,
    pods: &[ObjectRef],
    time: Timestamp,
) -> Result<Option<Problem>, ApiError> {
    let mut refusal = None;
    let writes =
        [(format!("{time:.3} (asked)"), None), (format!("{time:.3}"), Some(SECOND_WRITE_DELAY))];
    for (value, mut pause) in writes {
        for batch in pods.chunks(PODS_PER_PERMIT) {
            if let Some(pause) = pause.replace(Duration::ZERO) {
                permit.release_for(pause).await;
            }
            let batch: Vec<_> = batch.iter().map(|pod| (pod.clone(), value.clone())).collect();
            match Box::pin(annotate_pods(client, REFRESHED_AT, &batch)).await {
                Err(error) if matches!(error.status(), Some(400 | 403 | 422)) => {
                    refusal.get_or_insert(Problem::from(error).warning());
                }
                result => result?,
            }
        }
    }
    Ok(refusal)
}
