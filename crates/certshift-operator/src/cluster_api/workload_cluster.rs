//! Reads the control-plane Nodes of a workload cluster, through the kubeconfig that Cluster API keeps.

use std::time::Duration;

use certshift_core::{Code, Problem};
use certshift_kube::node_status::CONTROL_PLANE_LABEL;
use certshift_kube::objects::SecretOrConfigMap;
use certshift_kube::{ApiClient, Kind, ListFilter, ObjectRef};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

const TIMEOUT: Duration = Duration::from_secs(10);

/// `management` is the client of the management cluster, and `cluster` is a Cluster object there.
pub(super) async fn control_plane_nodes(
    management: &ApiClient,
    cluster: &ObjectRef,
) -> Result<Vec<ObjectMeta>, Problem> {
    let object = Kind::Secret.named(&cluster.namespace, &format!("{}-kubeconfig", cluster.name));
    let refuse = |code, why: &str| {
        let fix =
            "let Cluster API write it, with the server's address and embedded credentials only";
        Problem::new(code, &object, format!("{why}, so renewals in {cluster} go unnoticed"), fix)
    };
    let secret: Option<SecretOrConfigMap> = management.get(&object).await?;
    let bytes = secret
        .and_then(|secret| secret.bytes("value"))
        .ok_or_else(|| refuse(Code::NotFound, "is missing"))?;
    let workload = ApiClient::from_untrusted_kubeconfig(&object.to_string(), &bytes)
        .await
        .map_err(|problem| Problem {
            source: problem.source,
            ..refuse(problem.code, &problem.message)
        })?
        .with_timeout(TIMEOUT);
    let filter = ListFilter::default().labels(CONTROL_PLANE_LABEL);
    workload.list_metadata_untrusted(Kind::Node, &filter).await.map_err(|error| {
        let Problem { code, source, message, .. } = error.into();
        let message =
            format!("its Nodes cannot be read, so its renewals go unnoticed: {source}: {message}");
        let fix =
            format!("check that the cluster is up, and that the kubeconfig in {object} works");
        Problem::new(code, cluster, message, fix)
    })
}
