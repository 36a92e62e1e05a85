//! The spec of a `ClusterAuthority`, checked and with its defaults filled in.

use std::time::Duration;

use certshift_core::Problem;
use certshift_core::rotation::{Policy, Requests};
use certshift_kube::cluster_authority::ClusterAuthority;
use kube::core::Selector;

use crate::gate_settings::SpecFields;

pub(super) struct AuthoritySpec {
    pub(super) namespaces: Selector,
    pub(super) policy: Policy,
    pub(super) max_hold: Option<Duration>,
    pub(super) adopts: bool,
    pub(super) requests: Requests,
}

impl AuthoritySpec {
    pub(super) fn of(resource: &ClusterAuthority) -> Result<Self, Problem> {
        let (spec, fields) = (&resource.spec, SpecFields(resource.object()));
        let bad_selector = |why| {
            fields.invalid(
                &format!("namespaceSelector: {why}"),
                "write it like a Deployment's selector",
            )
        };
        let max_hold =
            spec.max_hold.as_ref().map(|_| fields.duration("maxHold", &spec.max_hold, "7d"));
        Ok(Self {
            namespaces: spec.namespace_selector.parse().map_err(bad_selector)?,
            policy: fields.policy(("lifetime", &spec.lifetime), &spec.gate)?,
            max_hold: max_hold.transpose()?,
            adopts: spec.adopt == Some(true),
            requests: resource.rotate_requests(),
        })
    }
}
