//! Makes the kubelet update a Pod's volumes now, and not at its next sync a minute later.

use std::time::Duration;

use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, ApiError, ObjectRef};
use futures_util::{StreamExt, stream};

/// The kubelet may see the annotation before it sees the new Secret, so each Pod is annotated twice.
pub(crate) const SECOND_WRITE_DELAY: Duration = Duration::from_secs(1);

pub(crate) const MAX_CONCURRENT_PATCHES: usize = 8;

/// Sets the annotation `name` on each Pod, which makes the kubelet sync it. It tries every Pod, and
/// returns the first error. A Pod that has gone is no error.
pub(crate) async fn annotate_pods(
    client: &ApiClient,
    name: &str,
    pods: &[(ObjectRef, String)],
) -> Result<(), ApiError> {
    let patch = |value| MergePatch::default().annotation(name, Some(value));
    let writes: Vec<_> =
        pods.iter().map(|(pod, value)| client.merge_patch(pod, patch(value))).collect();
    let results: Vec<_> =
        stream::iter(writes).buffer_unordered(MAX_CONCURRENT_PATCHES).collect().await;
    let mut errors = results.into_iter().filter_map(Result::err);
    errors.find(|error| !error.is_not_found()).map_or(Ok(()), Err)
}
