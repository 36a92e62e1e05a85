//! What is kept of a Pod. Its environment, which may hold passwords, is not.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::template::PodSpec;
use super::{Condition, Meta, Owner, Strings, Use, is_true};
use crate::legacy::api::{Kind, ObjectRef};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Raw")]
pub struct Pod {
    pub object: ObjectRef,
    pub uid: String,
    pub labels: Strings,
    /// Those of certshift, Reloader and service meshes.
    pub annotations: Strings,
    pub controller: Option<Owner>,
    pub node: String,
    pub address: Option<IpAddr>,
    pub is_on_host_network: bool,
    pub is_running: bool,
    pub has_ended: bool,
    pub is_ready: bool,
    pub is_terminating: bool,
    pub created: Timestamp,
    /// When the container that has run longest began.
    pub started: Option<Timestamp>,
    pub containers: Vec<String>,
    pub ports: Vec<(String, u16)>,
    pub uses: Vec<Use>,
}

impl Pod {
    pub fn started_after(&self, time: Timestamp) -> bool {
        self.started.is_some_and(|started| started.as_second() > time.as_second())
    }

    pub fn uses_of<'a>(&'a self, source: &'a ObjectRef) -> impl Iterator<Item = &'a Use> {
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
