//! What is kept of a Pod. Its environment, which may hold passwords, is not.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use super::{DataReference, IpFamily, ObjectMetaExt, StringMap};
use crate::{Kind, ObjectRef};

/// Only the annotations of certshift, Reloader and service meshes are kept, and an API server's address.
const KEPT_DOMAINS: [&str; 5] = [
    "certshift.dev/",
    "istio.io/",
    "linkerd.io/",
    "stakater.com/",
    "kubeadm.kubernetes.io/kube-apiserver",
];

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Pod")]
pub struct PodSummary {
    pub object: ObjectRef,
    pub uid: String,
    pub labels: StringMap,
    pub annotations: StringMap,
    pub controller: Option<OwnerReference>,
    pub node: String,
    pub address: Option<IpAddr>,
    pub is_on_host_network: bool,
    pub is_running: bool,
    /// Whether its phase is `Succeeded` or `Failed`.
    pub has_finished: bool,
    pub is_ready: bool,
    pub is_terminating: bool,
    pub created: Timestamp,
    pub containers: Vec<ContainerSummary>,
    pub references: Vec<DataReference>,
    /// A Pod of a dual-stack cluster has a second address, of the other family.
    second_address: Option<IpAddr>,
    named_ports: Vec<(String, i32)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerSummary {
    pub name: String,
    /// This is `None` until the container has started for the first time.
    pub run: Option<ContainerRun>,
}

/// Tells one run of a container from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContainerRun {
    pub restart_count: i32,
    /// When it started, if it is running. This is the node's clock, so it is compared with no other.
    pub running_since: Option<Timestamp>,
}

impl PodSummary {
    /// `time` must be from the API server's clock. That gives whole seconds, so a Pod from the
    /// same second does not count.
    ///
    /// A container's start would prove less: the kubelet fills a volume before it pulls the image.
    pub fn created_after(&self, time: Timestamp) -> bool {
        self.created.as_second() > time.as_second()
    }

    /// Whether something makes another in its place. A Job would count that as a failure, and a
    /// static Pod is only mirrored in the API.
    pub fn is_replaceable(&self) -> bool {
        self.controller.as_ref().is_some_and(|owner| !matches!(owner.kind.as_str(), "Job" | "Node"))
    }

    /// The kind and the name of its controller or, for a ReplicaSet, of the workload above that.
    /// Such a workload names its ReplicaSets after itself and a hash, so this takes no request.
    pub fn workload(&self) -> Option<(&str, &str)> {
        let owner = self.controller.as_ref()?;
        let above = [
            (Kind::Deployment, "pod-template-hash"),
            (Kind::Rollout, "rollouts-pod-template-hash"),
        ];
        let named = |(kind, label): (Kind, &str)| {
            let hash = self.labels.get(label).filter(|_| owner.kind == Kind::ReplicaSet.name())?;
            Some((kind.name(), owner.name.strip_suffix(hash)?.strip_suffix('-')?))
        };
        above.into_iter().find_map(named).or(Some((&owner.kind, &owner.name)))
    }

    pub fn uses(&self, source: &ObjectRef) -> bool {
        self.references_to(source).next().is_some()
    }

    /// The ways in which it uses the Secret or ConfigMap `source`.
    pub fn references_to<'a>(
        &'a self,
        source: &'a ObjectRef,
    ) -> impl Iterator<Item = &'a DataReference> {
        self.references.iter().filter(move |reference| reference.source == *source)
    }

    /// Its address of that family. Without one, or without a family, this is its first address.
    pub fn address_in(&self, family: Option<IpFamily>) -> Option<IpAddr> {
        self.second_address.filter(|it| Some(IpFamily::of(*it)) == family).or(self.address)
    }

    pub fn is_second_address(&self, address: IpAddr) -> bool {
        self.second_address == Some(address)
    }

    /// The number of a port that is given by number or by name.
    pub fn port(&self, port: &IntOrString) -> Option<u16> {
        let number = match port {
            IntOrString::Int(number) => number,
            IntOrString::String(wanted) => self
                .named_ports
                .iter()
                .find_map(|(name, number)| (name == wanted).then_some(number))?,
        };
        u16::try_from(*number).ok()
    }
}

impl From<Pod> for PodSummary {
    fn from(Pod { metadata, spec, status }: Pod) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let containers = || spec.init_containers.iter().flatten().chain(&spec.containers);
        let ports = containers().flat_map(|container| container.ports.iter().flatten());
        let statuses =
            || status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
        let container_summary = |Container { name, .. }: &Container| ContainerSummary {
            name: name.clone(),
            run: statuses().find(|status| status.name == *name).and_then(run_of),
        };
        let mut conditions = status.conditions.iter().flatten();
        let mut annotations = metadata.annotations().clone();
        annotations.retain(|name, _| KEPT_DOMAINS.iter().any(|domain| name.contains(domain)));
        Self {
            object: Kind::Pod.object(&metadata),
            uid: metadata.uid().to_owned(),
            labels: metadata.labels().clone(),
            annotations,
            controller: metadata.controller().cloned(),
            node: spec.node_name.clone().unwrap_or_default(),
            address: status.pod_ip.as_ref().and_then(|address| address.parse().ok()),
            is_on_host_network: spec.host_network == Some(true),
            is_running: status.phase.as_deref() == Some("Running"),
            has_finished: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
            is_ready: conditions
                .any(|condition| condition.type_ == "Ready" && condition.status == "True"),
            is_terminating: metadata.deletion_timestamp.is_some(),
            created: metadata.created(),
            containers: containers().map(container_summary).collect(),
            references: DataReference::all_in(&spec, metadata.namespace()),
            second_address: status
                .pod_ips
                .iter()
                .flatten()
                .nth(1)
                .and_then(|it| it.ip.parse().ok()),
            named_ports: ports
                .filter_map(|port| Some((port.name.clone()?, port.container_port)))
                .collect(),
        }
    }
}

fn run_of(container: &ContainerStatus) -> Option<ContainerRun> {
    let (state, restart_count) = (container.state.as_ref()?, container.restart_count);
    let running_since = state.running.as_ref().and_then(|it| Some(it.started_at.as_ref()?.0));
    let has_started = state.running.is_some() || state.terminated.is_some() || restart_count > 0;
    has_started.then_some(ContainerRun { restart_count, running_since })
}
