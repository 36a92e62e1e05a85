//! Refreshes the volumes of a workload's Pods.

use std::time::Duration;

use certshift_core::Problem;
use certshift_kube::annotations::REFRESHED_AT;
use certshift_kube::{ApiClient, ApiError, ObjectRef};
use jiff::Timestamp;

use super::WorkPermit;
use crate::delivery::{RefreshWrite, SECOND_WRITE_DELAY};

/// A workload with more Pods than this queues again for each batch, so that others get a turn.
const PODS_PER_PERMIT: usize = 4 * RefreshWrite::MAX_CONCURRENT_PATCHES;

/// Returns a warning if the API server refused to annotate a Pod. That Pod gets its files at the
/// kubelet's next sync all the same.
pub(super) async fn refresh_pods(
    client: &ApiClient,
    permit: &mut WorkPermit<'_>,
    pods: &[ObjectRef],
    time: Timestamp,
) -> Result<Option<Problem>, ApiError> {
    let (stamp, mut refusal) = (format!("{time:.3}"), None);
    for write in [RefreshWrite::First, RefreshWrite::Second] {
        for (index, batch) in pods.chunks(PODS_PER_PERMIT).enumerate() {
            match (write, index) {
                (RefreshWrite::First, 0) => {}
                (RefreshWrite::Second, 0) => permit.release_for(SECOND_WRITE_DELAY).await,
                _ => permit.release_for(Duration::ZERO).await,
            }
            match Box::pin(write.send(client, batch, REFRESHED_AT, &stamp)).await {
                Err(error) if matches!(error.status(), Some(400 | 403 | 422)) => {
                    refusal.get_or_insert(Problem::from(error).warning());
                }
                result => result?,
            }
        }
    }
    Ok(refusal)
}
