//! Reads what could block traffic to a Pod: its mesh's policies, and NetworkPolicies.

use std::collections::BTreeMap;

use certshift_kube::objects::PodSummary;
use certshift_kube::{ApiClient, Kind, ListFilter};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde::Deserialize;

use super::linkerd::{LinkerdPolicies, LinkerdSettings};
use super::read_error::ReadError;
use crate::lenient;

/// The namespace in which Istio looks for mesh-wide policies by default.
const ISTIO_ROOT_NAMESPACE: &str = "istio-system";

pub(crate) const LINKERD_SKIPPED_PORTS: &str = "config.linkerd.io/skip-inbound-ports";
pub(crate) const ISTIO_EXCLUDED_PORTS: &str = "traffic.sidecar.istio.io/excludeInboundPorts";
pub(crate) const ISTIO_INCLUDED_PORTS: &str = "traffic.sidecar.istio.io/includeInboundPorts";
const ISTIO_INTERCEPTION_MODE: &str = "sidecar.istio.io/interceptionMode";
/// Istio's node agent sets this on a Pod once ztunnel receives its traffic.
const ISTIO_AMBIENT_REDIRECTION: &str = "ambient.istio.io/redirection";

pub(crate) struct PodTrafficPolicies {
    pub(crate) pod: PodSummary,
    /// The policies of the mesh that intercepts the webhook's port, if one does.
    pub(crate) mesh: Option<MeshPolicies>,
    /// All NetworkPolicies of the Pod's namespace.
    pub(crate) network_policies: Result<Vec<NetworkPolicy>, ReadError>,
}

pub(crate) enum MeshPolicies {
    Linkerd(Result<LinkerdPolicies, ReadError>),
    Istio(Result<PeerAuthentications, ReadError>),
    IstioAmbient(Result<PeerAuthentications, ReadError>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mesh {
    Linkerd,
    Istio,
    IstioAmbient,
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
    pub(crate) metadata: ObjectMeta,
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
    pub(super) async fn read(
        client: &ApiClient,
        pod: PodSummary,
        linkerd: LinkerdSettings,
        port: u16,
    ) -> Self {
        let namespace = &pod.object.namespace;
        let read_mesh = async {
            let istio = PeerAuthentications::read(client, namespace);
            Some(match Mesh::intercepting(&pod, &linkerd, port)? {
                Mesh::Linkerd => {
                    MeshPolicies::Linkerd(LinkerdPolicies::read(client, namespace, linkerd).await)
                }
                Mesh::Istio => MeshPolicies::Istio(istio.await),
                Mesh::IstioAmbient => MeshPolicies::IstioAmbient(istio.await),
            })
        };
        let filter = ListFilter::within(Some(namespace));
        let (mesh, policies) = tokio::join!(read_mesh, client.list(Kind::NetworkPolicy, &filter));
        Self { pod, mesh, network_policies: policies.map_err(ReadError::from) }
    }
}

impl Mesh {
    /// The mesh that receives the connections to `port` of `pod`.
    fn intercepting(pod: &PodSummary, linkerd: &LinkerdSettings, port: u16) -> Option<Self> {
        let has_container = |name| pod.containers.iter().any(|it| it.name == name);
        let annotation = |name| pod.annotations.get(name).map(String::as_str);
        let lists_port = |list: Option<&str>| list.is_some_and(|list| includes_port(list, port));

        let is_skipped = lists_port(annotation(LINKERD_SKIPPED_PORTS))
            || lists_port(linkerd.ignored_ports.as_deref());
        // Istio heeds the excluded ports only if all ports are included.
        let is_redirected = match annotation(ISTIO_INCLUDED_PORTS) {
            _ if annotation(ISTIO_INTERCEPTION_MODE) == Some("NONE") => false,
            None | Some("*") => !lists_port(annotation(ISTIO_EXCLUDED_PORTS)),
            included => lists_port(included),
        };
        if has_container("linkerd-proxy") && !is_skipped {
            Some(Self::Linkerd)
        } else if has_container("istio-proxy") && is_redirected {
            Some(Self::Istio)
        } else {
            (annotation(ISTIO_AMBIENT_REDIRECTION) == Some("enabled")).then_some(Self::IstioAmbient)
        }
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

/// Whether a list of ports and ranges, such as `80,9000-9500`, has `port`.
pub(crate) fn includes_port(list: &str, port: u16) -> bool {
    list.split(',').any(|entry| {
        let (first, last) = entry.split_once('-').unwrap_or((entry, entry));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first), Ok(last)) => (first..=last).contains(&port),
            _ => false,
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mesh_intercepts_every_port_that_is_not_excluded() {
        let [linkerd, istio] = [LINKERD_SKIPPED_PORTS, ISTIO_EXCLUDED_PORTS];
        let cases = [
            ("app", json!({}), None),
            ("istio-proxy", json!({}), Some(Mesh::Istio)),
            ("istio-proxy", json!({ istio: "80, 9443" }), None),
            ("istio-proxy", json!({ istio: "443" }), Some(Mesh::Istio)),
            ("istio-proxy", json!({ linkerd: "9443" }), Some(Mesh::Istio)),
            ("istio-proxy", json!({ ISTIO_INCLUDED_PORTS: "*" }), Some(Mesh::Istio)),
            ("istio-proxy", json!({ ISTIO_INCLUDED_PORTS: "" }), None),
            ("istio-proxy", json!({ ISTIO_INCLUDED_PORTS: "80" }), None),
            (
                "istio-proxy",
                json!({ ISTIO_INCLUDED_PORTS: "9443", istio: "9443" }),
                Some(Mesh::Istio),
            ),
            ("istio-proxy", json!({ ISTIO_INTERCEPTION_MODE: "NONE" }), None),
            (
                "app",
                json!({ ISTIO_AMBIENT_REDIRECTION: "enabled", istio: "9443" }),
                Some(Mesh::IstioAmbient),
            ),
            ("app", json!({ ISTIO_AMBIENT_REDIRECTION: "pending" }), None),
            ("linkerd-proxy", json!({ linkerd: "25, 9000-9443" }), None),
            ("linkerd-proxy", json!({ linkerd: "9000-9442,x,-" }), Some(Mesh::Linkerd)),
            ("linkerd-proxy", json!({}), Some(Mesh::Linkerd)),
            ("linkerd-proxy", json!({ linkerd: "9443" }), None),
        ];
        for (container, annotations, expected) in cases {
            let pod = json!({
                "metadata": { "annotations": annotations },
                "spec": { "containers": [{ "name": container }] },
            });
            let summary = PodSummary::deserialize(&pod).unwrap();
            let settings = LinkerdSettings::default();
            assert_eq!(Mesh::intercepting(&summary, &settings, 9443), expected, "{pod}");
            let ignoring = LinkerdSettings { ignored_ports: Some("4190,9443".into()), ..settings };
            assert_ne!(Mesh::intercepting(&summary, &ignoring, 9443), Some(Mesh::Linkerd), "{pod}");
        }
    }
}
