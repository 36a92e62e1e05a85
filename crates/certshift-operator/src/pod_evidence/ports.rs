//! How a port of a Pod is called.

use std::net::IpAddr;

use certshift_kube::objects::{PodSummary, ServiceExt, ServiceSummary};
use certshift_runtime::probe::Starttls;
use k8s_openapi::api::core::v1::ServicePort;

#[derive(Clone)]
pub(crate) struct PortUse {
    /// The Pod's address that the Service leads to. A server may listen in only one family.
    pub(crate) address: IpAddr,
    pub(crate) server_name: String,
    pub(crate) starttls: Option<Starttls>,
    pub(crate) role: PortRole,
}

/// Why a port is probed, from the weakest reason to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PortRole {
    /// It may not speak TLS at all, so it counts only if it serves a leaf for that name.
    Guessed,
    Listed,
    /// A webhook or an APIService leads to it.
    Called,
}

impl PortUse {
    /// The port of `pod` that the port `number` of `service` leads to.
    pub(crate) fn behind(
        service: &ServiceSummary,
        number: u16,
        pod: &PodSummary,
        role: PortRole,
    ) -> Option<(u16, Self)> {
        let server_name = format!("{}.{}.svc", service.object.name, service.object.namespace);
        let starttls = service.port(number).and_then(starttls_of);
        let address = pod.address_in(service.primary_family)?;
        Some((service.target_port(number, pod)?, Self { address, server_name, starttls, role }))
    }
}

/// The protocol that a Service's port suggests: by its `appProtocol`, by a word of its name, as in
/// `tcp-postgresql`, or by its number.
fn starttls_of(port: &ServicePort) -> Option<Starttls> {
    let words = port.name.iter().flat_map(|name| name.split('-'));
    let named = port.app_protocol.as_deref().into_iter().chain(words).find_map(Starttls::named);
    named.or_else(|| Starttls::usual_on(u16::try_from(port.port).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_suggests_starttls_by_its_protocol_name_or_number() {
        for (app_protocol, name, port, expected) in [
            (Some("mysql"), "db", 5432, Some(Starttls::Mysql)),
            (None, "tcp-postgresql", 6432, Some(Starttls::Postgres)),
            (None, "db", 5432, Some(Starttls::Postgres)),
            (None, "ldaps", 636, None),
            (Some("https"), "webhook", 443, None),
        ] {
            let (app_protocol, name) = (app_protocol.map(str::to_owned), Some(name.to_owned()));
            let port = ServicePort { app_protocol, name, port, ..ServicePort::default() };
            assert_eq!(starttls_of(&port), expected, "{port:?}");
        }
    }
}
