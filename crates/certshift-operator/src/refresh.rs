//! Has the kubelet update a Pod's volumes now, not at its next sync a minute later.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::json;

use certshift_kube::legacy::api::{ApiError, Cluster, ObjectRef};

/// The kubelet may see the annotation before it sees the new Secret, so it is asked twice.
const SECOND_TRY_AFTER: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 8;

/// Any changed annotation makes the kubelet sync a Pod. `annotation` ends up as `stamp`.
pub(crate) async fn ask(
    cluster: &Cluster,
    pods: &[ObjectRef],
    annotation: &str,
    stamp: &str,
) -> Result<(), ApiError> {
    if pods.is_empty() {
        return Ok(());
    }
    let first = annotate(cluster, pods, annotation, &format!("{stamp} (asked)")).await;
    tokio::time::sleep(SECOND_TRY_AFTER).await;
    annotate(cluster, pods, annotation, stamp).await.and(first)
}

async fn annotate(
    cluster: &Cluster,
    pods: &[ObjectRef],
    annotation: &str,
    value: &str,
) -> Result<(), ApiError> {
    let patch = json!({ "metadata": { "annotations": { annotation: value } } });
    let writes: Vec<_> = pods.iter().map(|pod| cluster.merge(pod, &patch)).collect();
    let results: Vec<_> = stream::iter(writes).buffer_unordered(AT_ONCE).collect().await;
    results
        .into_iter()
        .filter_map(Result::err)
        .find(|error| !error.is_not_found())
        .map_or(Ok(()), Err)
}
