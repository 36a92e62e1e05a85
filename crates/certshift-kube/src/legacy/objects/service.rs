//! A Service, and the Pod ports behind it.

use serde::Deserialize;

use super::{Meta, Pod, Selector, Strings};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Service {
    pub metadata: Meta,
    pub spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub selector: Strings,
    pub ports: Vec<ServicePort>,
    pub external_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServicePort {
    pub name: String,
    pub port: u16,
    pub protocol: String,
    pub app_protocol: String,
    pub target_port: Option<Port>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged)]
pub enum Port {
    Number(u16),
    Name(String),
}

impl Port {
    pub fn on(&self, pod: &Pod) -> Option<u16> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Name(name) => pod.ports.iter().find(|port| port.0 == *name).map(|port| port.1),
        }
    }
}

impl Service {
    /// One without a selector selects no Pod.
    pub fn selects(&self, pod: &Pod) -> bool {
        !self.spec.selector.is_empty() && self.selector().selects(&pod.labels)
    }

    pub fn selector(&self) -> Selector {
        self.spec.selector.clone().into()
    }

    pub fn port(&self, number: u16) -> Option<&ServicePort> {
        self.spec.ports.iter().find(|port| port.port == number && port.protocol != "UDP")
    }

    /// Where a connection to the Service's port `number` arrives at `pod`.
    pub fn target_port(&self, number: u16, pod: &Pod) -> Option<u16> {
        self.port(number)?.target_port.as_ref().map_or(Some(number), |port| port.on(pod))
    }
}
