//! Reads the cluster's Nodes, with the reports of their agents.

use certshift_core::Certificate;
use certshift_kube::annotations::{CERTIFICATES, ROTATION};
use certshift_kube::node_status::CONTROL_PLANE_LABEL;
use certshift_kube::objects::{ObjectMetaExt, PodSummary};
use certshift_kube::{ApiClient, ApiError, Kind, ListFilter};
use certshift_node::Signed;
use certshift_runtime::Endpoint;
use k8s_openapi::api::core::v1::Node;

use super::policy::member::{Member, Role};
use super::records::Report;
use crate::peers::{NOT_READY, fault_of, is_ready, static_pods};

const API_ENDPOINT: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";
const CLUSTER_API_MACHINE: &str = "cluster.x-k8s.io/machine";
const DEFAULT_API_SERVER_PORT: u16 = 6443;
const DEFAULT_KUBELET_PORT: u16 = 10250;

/// `cas` are the cluster CAs whose signature counts on a report.
pub(super) async fn read_all(
    client: &ApiClient,
    cas: &[Certificate],
) -> Result<Vec<Member>, ApiError> {
    read(client, &ListFilter::default(), cas).await
}

pub(super) async fn read_control_plane(
    client: &ApiClient,
    cas: &[Certificate],
) -> Result<Vec<Member>, ApiError> {
    read(client, &ListFilter::default().labels(CONTROL_PLANE_LABEL), cas).await
}

async fn read(
    client: &ApiClient,
    filter: &ListFilter,
    cas: &[Certificate],
) -> Result<Vec<Member>, ApiError> {
    let (pods, mut members) = (static_pods(client).await?, Vec::new());
    client
        .for_each(Kind::Node, filter, |node: Node| members.push(member(&node, &pods, cas)))
        .await?;
    Ok(members)
}

/// A kubelet cannot give its Node the control plane's label, and a worker cannot sign a report.
pub(super) fn member(node: &Node, pods: &[PodSummary], cas: &[Certificate]) -> Member {
    let (metadata, name) = (&node.metadata, node.metadata.name());
    let report =
        metadata.annotation(ROTATION).and_then(|text| Signed::<Report>::decode("", text, "").ok());
    let report = report.filter(|report| report.content().node == name);
    let is_signed = report.as_ref().is_some_and(|report| report.is_signed_by(cas));
    let role = if is_signed || metadata.labels().contains_key(CONTROL_PLANE_LABEL) {
        Role::ControlPlane
    } else {
        Role::Worker
    };
    let status = node.status.as_ref();
    let mut addresses = status.and_then(|it| it.addresses.as_ref()).into_iter().flatten();
    let address = addresses.clone().find(|it| it.type_ == "InternalIP").or(addresses.next());
    let at = |port| address.map(|it| Endpoint { host: it.address.clone(), port });
    let kubelet = status.and_then(|it| it.daemon_endpoints.as_ref()?.kubelet_endpoint.as_ref());
    let mut own_pods = pods.iter().filter(|pod| pod.node == name);
    let advertised = own_pods.find_map(|pod| pod.annotations.get(API_ENDPOINT)?.parse().ok());
    Member {
        name: name.to_owned(),
        role,
        fault: match role {
            Role::ControlPlane => fault_of(node, pods),
            Role::Worker => (!is_ready(node)).then(|| NOT_READY.to_owned()),
        },
        api_server: advertised
            .or(at(DEFAULT_API_SERVER_PORT))
            .filter(|_| role == Role::ControlPlane),
        kubelet: at(kubelet.and_then(|it| it.port.try_into().ok()).unwrap_or(DEFAULT_KUBELET_PORT)),
        has_unsigned_report: role == Role::ControlPlane && report.is_some() && !is_signed,
        report: report.filter(|_| is_signed || role == Role::Worker).map(|it| it.content().clone()),
        has_had_agent: metadata.annotation(CERTIFICATES).is_some(),
        belongs_to_cluster_api: metadata.annotation(CLUSTER_API_MACHINE).is_some(),
    }
}
