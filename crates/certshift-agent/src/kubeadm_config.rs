//! Reads the cluster's policy for the lifetime of certificates.

use std::time::Duration;

use certshift_core::Problem;
use certshift_kube::{ApiClient, ApiError, Kind};
use certshift_node::{KubeadmNode, configured_lifetime};
use k8s_openapi::api::core::v1::ConfigMap;

use crate::connect::Connector;

/// Returns the `certificateValidityPeriod` of kubeadm's ConfigMap, read with the node's admin.conf.
pub async fn cluster_lifetime(node: &KubeadmNode) -> Result<Option<Duration>, Problem> {
    Ok(read_lifetime(&Connector::as_admin(node).connect().await?).await?)
}

pub(crate) async fn read_lifetime(client: &ApiClient) -> Result<Option<Duration>, ApiError> {
    let object = Kind::ConfigMap.named("kube-system", "kubeadm-config");
    let data = client.get::<ConfigMap>(&object).await?.and_then(|config| config.data);
    Ok(data.and_then(|data| configured_lifetime(data.get("ClusterConfiguration")?)))
}
