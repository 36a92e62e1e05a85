//! Reads what could block traffic to a Pod: its mesh sidecar's policies, and NetworkPolicies.

use std::collections::BTreeMap;

use certshift_kube::objects::PodSummary;
use certshift_kube::{ApiClient, Kind, ListFilter};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use super::read_error::ReadError;
use crate::lenient;

/// The namespace in which Istio looks for mesh-wide policies by default.
const ISTIO_ROOT_NAMESPACE: &str = "istio-system";

pub(crate) struct PodTrafficPolicies {
    pub(crate) pod: PodSummary,
    /// The sidecar that intercepts the webhook's port, if any.
    pub(crate) mesh: Option<MeshPolicies>,
    /// All NetworkPolicies of the Pod's namespace.
    pub(crate) network_policies: Result<Vec<NetworkPolicy>, ReadError>,
}

pub(crate) enum MeshPolicies {
    /// Linkerd's policy is an annotation on the Pod, so there is nothing more to read.
    Linkerd,
    Istio(Result<PeerAuthentications, ReadError>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mesh {
    Linkerd,
    Istio,
}

/// The Istio policies that can apply to a Pod.
pub(crate) struct PeerAuthentications {
    pub(crate) in_pod_namespace: Vec<PeerAuthentication>,
    pub(crate) in_root_namespace: Vec<PeerAuthentication>,
}

/// The fields of Istio's PeerAuthentication that say whether mutual TLS is required.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct PeerAuthentication {
    #[serde(deserialize_with = "lenient::field")]
    pub(crate) spec: PeerAuthenticationSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PeerAuthenticationSpec {
    #[serde(deserialize_with = "lenient::field")]
    pub(crate) selector: Option<LabelSelector>,
    #[serde(deserialize_with = "lenient::field")]
    pub(crate) mtls: Mtls,
    /// The keys are the Pod's port numbers.
    #[serde(deserialize_with = "lenient::field")]
    pub(crate) port_level_mtls: BTreeMap<String, Mtls>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Mtls {
    #[serde(deserialize_with = "lenient::field")]
    pub(crate) mode: MtlsMode,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum MtlsMode {
    /// The mode is inherited from the next wider policy.
    #[default]
    #[serde(alias = "")]
    Unset,
    Strict,
    /// `PERMISSIVE` or `DISABLE`, both of which accept a client from outside the mesh.
    #[serde(other)]
    Optional,
}

impl PodTrafficPolicies {
    /// `port` is the port of the Pod that the API server dials.
    pub(super) async fn read(client: &ApiClient, pod: &PodSummary, port: u16) -> Self {
        let namespace = &pod.object.namespace;
        let read_mesh = async {
            Some(match Mesh::intercepting(pod, port)? {
                Mesh::Linkerd => MeshPolicies::Linkerd,
                Mesh::Istio => {
                    MeshPolicies::Istio(PeerAuthentications::read(client, namespace).await)
                }
            })
        };
        let filter = ListFilter::within(Some(namespace));
        let (mesh, policies) = tokio::join!(read_mesh, client.list(Kind::NetworkPolicy, &filter));
        Self { pod: pod.clone(), mesh, network_policies: policies.map_err(ReadError::from) }
    }
}

impl Mesh {
    /// The Pod annotation that lists the inbound ports which the sidecar leaves alone.
    pub(crate) fn excluded_ports_annotation(self) -> &'static str {
        match self {
            Self::Linkerd => "config.linkerd.io/skip-inbound-ports",
            Self::Istio => "traffic.mesh.istio.io/excludeInboundPorts",
        }
    }

    fn sidecar_container(self) -> &'static str {
        match self {
            Self::Linkerd => "linkerd-proxy",
            Self::Istio => "istio-proxy",
        }
    }

    /// The mesh whose sidecar receives the connections to `port` of `pod`.
    fn intercepting(pod: &PodSummary, port: u16) -> Option<Self> {
        [Self::Linkerd, Self::Istio].into_iter().find(|mesh| {
            let excluded = pod.annotations.get(mesh.excluded_ports_annotation());
            let mut excluded = excluded.into_iter().flat_map(|ports| ports.split(','));
            pod.container_names.iter().any(|name| name == mesh.sidecar_container())
                && !excluded.any(|excluded| excluded.trim() == port.to_string())
        })
    }
}

impl PeerAuthentications {
    async fn read(client: &ApiClient, pod_namespace: &str) -> Result<Self, ReadError> {
        let list = async |namespace| {
            client.list(Kind::PeerAuthentication, &ListFilter::within(Some(namespace))).await
        };
        Ok(Self {
            in_pod_namespace: list(pod_namespace).await?,
            in_root_namespace: list(ISTIO_ROOT_NAMESPACE).await?,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_sidecar_intercepts_every_port_that_is_not_excluded() {
        let [linkerd, istio] = [Mesh::Linkerd, Mesh::Istio].map(Mesh::excluded_ports_annotation);
        let cases = [
            ("app", json!({}), None),
            ("istio-proxy", json!({}), Some(Mesh::Istio)),
            ("istio-proxy", json!({ istio: "80, 9443" }), None),
            ("istio-proxy", json!({ istio: "443" }), Some(Mesh::Istio)),
            ("istio-proxy", json!({ linkerd: "9443" }), Some(Mesh::Istio)),
            ("linkerd-proxy", json!({}), Some(Mesh::Linkerd)),
            ("linkerd-proxy", json!({ linkerd: "9443" }), None),
        ];
        for (container, annotations, expected) in cases {
            let pod = json!({
                "metadata": { "annotations": annotations },
                "spec": { "containers": [{ "name": container }] },
            });
            let summary = PodSummary::deserialize(&pod).unwrap();
            assert_eq!(Mesh::intercepting(&summary, 9443), expected, "{pod}");
        }
    }
}
