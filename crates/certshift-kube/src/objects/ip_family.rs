//! The two kinds of address in a dual-stack cluster.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::ServiceSpec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpFamily {
    V4,
    V6,
}

impl IpFamily {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    /// Reads a Service's `ipFamilies` entry, or an EndpointSlice's `addressType`.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "IPv4" => Some(Self::V4),
            "IPv6" => Some(Self::V6),
            _ => None,
        }
    }

    /// The family of a Service's cluster IP, which is the address that the API server calls.
    pub fn primary_of(service: &ServiceSpec) -> Option<Self> {
        Self::named(service.ip_families.as_ref()?.first()?)
    }
}
