//! What is kept of a Pod. Its environment, which may hold passwords, is not.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::template::PodSpec;
use super::{Condition, Meta, Owner, Strings, Use, is_true};
use crate::api::{Kind, ObjectRef};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Raw")]
pub(crate) struct Pod {
    pub(crate) object: ObjectRef,
    pub(crate) uid: String,
    pub(crate) labels: Strings,
    /// Those of certshift, Reloader and service meshes.
    pub(crate) annotations: Strings,
    pub(crate) controller: Option<Owner>,
    pub(crate) node: String,
    pub(crate) address: Option<IpAddr>,
    pub(crate) is_on_host_network: bool,
    pub(crate) is_running: bool,
    pub(crate) has_ended: bool,
    pub(crate) is_ready: bool,
    pub(crate) is_terminating: bool,
    pub(crate) created: Timestamp,
    /// When the container that has run longest began.
    pub(crate) started: Option<Timestamp>,
    pub(crate) containers: Vec<String>,
    pub(crate) ports: Vec<(String, u16)>,
    pub(crate) uses: Vec<Use>,
}

impl Pod {
    pub(crate) fn started_after(&self, time: Timestamp) -> bool {
        self.started.is_some_and(|started| started.as_second() > time.as_second())
    }

    pub(crate) fn uses_of<'a>(&'a self, source: &'a ObjectRef) -> impl Iterator<Item = &'a Use> {
        self.uses.iter().filter(move |each| each.source == *source)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Raw {
    metadata: Meta,
    spec: PodSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<Value>,
    init_container_statuses: Vec<Value>,
}

impl From<Raw> for Pod {
    fn from(Raw { metadata, spec, status }: Raw) -> Self {
        let start = |container: &Value| {
            container.pointer("/state/running/startedAt")?.as_str()?.parse().ok()
        };
        let statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
        let ports = spec.all_containers().flat_map(|container| &container.ports);
        let is_kept = |name: &str| {
            ["certshift.dev/", "istio.io/", "linkerd.io/", "stakater.com/"]
                .iter()
                .any(|domain| name.contains(domain))
        };
        Self {
            object: Kind::Pod.named(&metadata.namespace, &metadata.name),
            controller: metadata.controller().cloned(),
            address: status.pod_ip.parse().ok(),
            is_on_host_network: spec.host_network,
            is_running: status.phase == "Running",
            has_ended: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            is_ready: is_true(&status.conditions, "Ready"),
            is_terminating: metadata.deletion_timestamp.is_some(),
            created: metadata.creation_timestamp,
            started: statuses.filter_map(start).min(),
            containers: spec.all_containers().map(|container| container.name.clone()).collect(),
            ports: ports.map(|port| (port.name.clone(), port.container_port)).collect(),
            uses: spec.uses(&metadata.namespace),
            node: spec.node_name,
            uid: metadata.uid,
            labels: metadata.labels,
            annotations: metadata
                .annotations
                .into_iter()
                .filter(|(name, _)| is_kept(name))
                .collect(),
        }
    }
}
