//! Finds the Deployments and StatefulSets whose Pods a Service would select.

use certshift_kube::objects::{ObjectMetaExt, ServiceExt};
use certshift_kube::{ApiClient, Kind, ListFilter, ObjectRef};
use k8s_openapi::api::core::v1::{PodTemplateSpec, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::SelectorExt;
use serde::Deserialize;

pub(crate) struct WorkloadScale {
    pub(crate) object: ObjectRef,
    /// The number of Pods that the workload asks for.
    pub(crate) replicas: i32,
}

/// The fields that Deployments and StatefulSets share.
#[derive(Deserialize)]
struct ScalableWorkload {
    metadata: ObjectMeta,
    spec: ScalableSpec,
}

#[derive(Deserialize)]
struct ScalableSpec {
    replicas: Option<i32>,
    template: PodTemplateSpec,
}

/// A workload only adds detail to a problem, so a kind that cannot be listed is passed over.
pub(super) async fn behind(client: &ApiClient, service: &Service) -> Vec<WorkloadScale> {
    let Some(selector) = service.selector() else { return Vec::new() };
    let filter = ListFilter::within(Some(service.metadata.namespace()));
    let mut found = Vec::new();
    for kind in [Kind::Deployment, Kind::StatefulSet] {
        let workloads: Vec<ScalableWorkload> = client.list(kind, &filter).await.unwrap_or_default();
        for ScalableWorkload { metadata, spec } in workloads {
            if selector.matches(spec.template.metadata.unwrap_or_default().labels()) {
                let replicas = spec.replicas.unwrap_or(1);
                found.push(WorkloadScale { object: kind.object(&metadata), replicas });
            }
        }
    }
    found
}
