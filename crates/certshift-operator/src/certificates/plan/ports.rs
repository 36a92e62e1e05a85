//! The ports of a Pod that a handshake can be made with.

use std::collections::BTreeMap;

use certshift_kube::objects::{PodSummary, ServiceExt};
use certshift_runtime::probe::Starttls;
use k8s_openapi::api::core::v1::ServicePort;

use super::inputs::Inputs;
use crate::pod_evidence::PortUse;

/// Each port of `pod` that a listed port of a Service, a webhook or an APIService leads to.
pub(super) fn ports_of(
    Inputs { observation, spec, .. }: Inputs<'_>,
    pod: &PodSummary,
) -> BTreeMap<u16, PortUse> {
    let mut ports = BTreeMap::new();
    // A Service that has left the spec still counts for the Pods that use the Secret.
    let services = observation
        .services
        .iter()
        .filter(|it| spec.lists_service(&it.object) || pod.uses(&spec.secret));
    for service in services.filter(|service| pod.address.is_some() && service.selects(pod)) {
        let name = &service.object.name;
        let listed =
            spec.services.iter().filter(|each| each.name == *name).flat_map(|each| &each.ports);
        let called = observation.targets.iter().filter_map(|target| target.field.service());
        let called = called.filter(|(it, _)| **it == service.object).map(|(_, port)| (port, true));
        for (number, is_called) in listed.map(|port| (*port, false)).chain(called) {
            let Some(port) = service.target_port(number, pod) else { continue };
            let is_called = is_called || ports.get(&port).is_some_and(|it: &PortUse| it.is_called);
            let server_name = format!("{name}.{}.svc", pod.object.namespace);
            let starttls = service.port(number).and_then(starttls_of);
            ports.insert(port, PortUse { server_name, starttls, is_called });
        }
    }
    ports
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
