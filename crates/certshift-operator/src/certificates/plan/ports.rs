//! The ports of a Pod that a handshake can be made with.

use std::collections::BTreeMap;

use certshift_kube::objects::{PodSummary, ServiceExt};

use super::inputs::Inputs;
use crate::pod_evidence::{PortRole, PortUse};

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
    for service in services.filter(|service| service.selects(pod)) {
        let name = &service.object.name;
        let listed =
            spec.services.iter().filter(|each| each.name == *name).flat_map(|each| &each.ports);
        let called = observation.targets.iter().filter_map(|target| target.field.service());
        let called = called
            .filter(|(it, _)| **it == service.object)
            .map(|(_, port)| (port, PortRole::Called));
        let all = listed.map(|port| (*port, PortRole::Listed)).chain(called);
        for (port, found) in
            all.filter_map(|(number, role)| PortUse::behind(service, number, pod, role))
        {
            let role =
                ports.get(&port).map_or(found.role, |known: &PortUse| known.role.max(found.role));
            ports.insert(port, PortUse { role, ..found });
        }
    }
    ports
}
