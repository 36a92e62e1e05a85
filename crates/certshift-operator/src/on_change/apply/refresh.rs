//! Refreshes the volumes of a workload's Pods.

use certshift_core::Problem;
use certshift_kube::annotations::REFRESHED_AT;
use certshift_kube::objects::{ObjectMetaExt, PodSummary, Workload};
use certshift_kube::{ApiError, Kind, ListFilter, ObjectRef};
use jiff::Timestamp;

use crate::context::Context;
use crate::delivery::refresh_volumes;

pub(crate) struct RefreshResult {
    pub(crate) pod_count: usize,
    /// A warning, if the API server refused to annotate a Pod. That Pod gets its files at the
    /// kubelet's next sync all the same.
    pub(crate) refusal: Option<Problem>,
}

/// Refreshes the Pods of `workload` that use one of `sources`. A dry run only counts them.
pub(crate) async fn refresh_pods(
    context: &Context,
    workload: &Workload,
    sources: &[&ObjectRef],
) -> Result<RefreshResult, ApiError> {
    let mut pods = Vec::new();
    if !workload.selector.selects_all() {
        let filter =
            ListFilter::within(Some(workload.metadata.namespace())).labels(&workload.selector);
        let collect = |pod: PodSummary| {
            if !pod.has_finished
                && pod.references.iter().any(|reference| sources.contains(&&reference.source))
            {
                pods.push(pod.object);
            }
        };
        context.client.for_each(Kind::Pod, &filter, collect).await?;
    }
    let mut refusal = None;
    if let Some(client) = context.writer() {
        match refresh_volumes(client, &pods, REFRESHED_AT, &format!("{:.3}", Timestamp::now()))
            .await
        {
            Err(error) if matches!(error.status(), Some(400 | 403 | 422)) => {
                refusal = Some(Problem::from(error).warning())
            }
            result => result?,
        }
    }
    Ok(RefreshResult { pod_count: pods.len(), refusal })
}
