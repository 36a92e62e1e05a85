//! The Pods and ports behind a Service.

use k8s_openapi::api::core::v1::{Service, ServicePort};
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;

use super::{IpFamily, PodSummary, StringMap};
use crate::{Kind, ObjectRef};

/// What a watch keeps of a Service.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Service")]
pub struct ServiceSummary {
    pub object: ObjectRef,
    pub selector: StringMap,
    /// Whether it has no cluster IP, so that each of its Pods has a name below its own.
    pub is_headless: bool,
    pub primary_family: Option<IpFamily>,
    ports: Vec<ServicePort>,
}

pub trait ServiceExt {
    /// Returns `None` for a Service without a selector, whose endpoints someone else writes.
    fn selector(&self) -> Option<Selector>;
    fn ports(&self) -> &[ServicePort];

    fn selects(&self, pod: &PodSummary) -> bool {
        self.selector().is_some_and(|selector| selector.matches(&pod.labels))
    }

    /// The entry for a port number, leaving UDP aside.
    fn port(&self, number: u16) -> Option<&ServicePort> {
        self.ports()
            .iter()
            .find(|port| port.port == i32::from(number) && port.protocol.as_deref() != Some("UDP"))
    }

    /// The port of `pod` at which a connection to the Service's port `number` arrives.
    fn target_port(&self, number: u16, pod: &PodSummary) -> Option<u16> {
        self.port(number)?.target_port.as_ref().map_or(Some(number), |port| pod.port(port))
    }
}

impl ServiceExt for Service {
    fn selector(&self) -> Option<Selector> {
        let labels = self.spec.as_ref()?.selector.clone().filter(|labels| !labels.is_empty())?;
        Some(labels.into_iter().collect())
    }

    fn ports(&self) -> &[ServicePort] {
        self.spec.as_ref().and_then(|spec| spec.ports.as_deref()).unwrap_or_default()
    }
}

impl ServiceExt for ServiceSummary {
    fn selector(&self) -> Option<Selector> {
        (!self.selector.is_empty()).then(|| self.selector.clone().into_iter().collect())
    }

    fn ports(&self) -> &[ServicePort] {
        &self.ports
    }
}

impl From<Service> for ServiceSummary {
    fn from(Service { metadata, spec, .. }: Service) -> Self {
        let spec = spec.unwrap_or_default();
        let primary_family = IpFamily::primary_of(&spec);
        let (selector, ports) = (spec.selector.unwrap_or_default(), spec.ports.unwrap_or_default());
        let is_headless = spec.cluster_ip.as_deref() == Some("None");
        Self {
            object: Kind::Service.object(&metadata),
            selector,
            is_headless,
            primary_family,
            ports,
        }
    }
}
