//! Makes the kubelet update a Pod's volumes now, and not at its next sync a minute later.

use std::time::Duration;

use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, ApiError, ObjectRef};
use futures_util::{StreamExt, stream};

/// The kubelet may see the annotation before it sees the new Secret, so each Pod is annotated twice.
pub(crate) const SECOND_WRITE_DELAY: Duration = Duration::from_secs(1);

/// One of the two writes of a refresh.
#[derive(Clone, Copy)]
pub(crate) enum RefreshWrite {
    First,
    Second,
}

/// Any changed annotation makes the kubelet sync a Pod. `annotation` ends up with the value `stamp`.
pub(crate) async fn refresh_volumes(
    client: &ApiClient,
    pods: &[ObjectRef],
    annotation: &str,
    stamp: &str,
) -> Result<(), ApiError> {
    if pods.is_empty() {
        return Ok(());
    }
    let first = RefreshWrite::First.send(client, pods, annotation, stamp).await;
    tokio::time::sleep(SECOND_WRITE_DELAY).await;
    RefreshWrite::Second.send(client, pods, annotation, stamp).await.and(first)
}

impl RefreshWrite {
    pub(crate) const MAX_CONCURRENT_PATCHES: usize = 8;

    /// Tries every Pod, and returns the first error. A Pod that has gone is no error.
    pub(crate) async fn send(
        self,
        client: &ApiClient,
        pods: &[ObjectRef],
        annotation: &str,
        stamp: &str,
    ) -> Result<(), ApiError> {
        let value = match self {
            Self::First => format!("{stamp} (asked)"),
            Self::Second => stamp.to_owned(),
        };
        let patch = MergePatch::default().annotation(annotation, Some(&value));
        let writes: Vec<_> =
            pods.iter().map(|pod| client.merge_patch(pod, patch.clone())).collect();
        let results: Vec<_> =
            stream::iter(writes).buffer_unordered(Self::MAX_CONCURRENT_PATCHES).collect().await;
        results
            .into_iter()
            .filter_map(Result::err)
            .find(|error| !error.is_not_found())
            .map_or(Ok(()), Err)
    }
}
