//! The spec of a `ServiceCertificate`, checked and with its defaults filled in.

use std::sync::Arc;

use certshift_core::issue::LeafSpec;
use certshift_core::rotation::{Policy, Requests};
use certshift_core::{AltName, Problem, Usage};
use certshift_kube::events::EventTarget;
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::service_certificate::{ServiceCertificate, ServiceSpec, UsageSpec};
use certshift_kube::{Kind, ObjectRef};

use crate::gate_settings::{MIN_LIFETIME, SpecFields};
use crate::shared_ca::SharedCa;

pub(super) struct ResolvedSpec {
    /// The `ServiceCertificate` itself.
    pub(super) resource: EventTarget,
    pub(super) secret: ObjectRef,
    pub(super) services: Vec<ServiceSpec>,
    pub(super) leaf: LeafSpec,
    pub(super) policy: Policy,
    /// This is set for a member of a `ClusterAuthority`, whose policy then applies.
    pub(super) shared: Option<Arc<SharedCa>>,
    pub(super) is_external: bool,
    pub(super) adopts: bool,
    pub(super) requests: Requests,
}

impl ResolvedSpec {
    /// Only the Services whose names pass `is_ours` are kept.
    pub(super) fn of(
        resource: &ServiceCertificate,
        shared: Option<Arc<SharedCa>>,
        cluster_domain: &str,
        is_ours: impl Fn(&str) -> bool,
    ) -> Result<Self, Problem> {
        let spec = &resource.spec;
        let fields = SpecFields(resource.object());
        let authority = spec.authority.clone().unwrap_or_default();
        let gate = spec.external.as_ref().unwrap_or(&authority.gate);
        let policy = match &shared {
            Some(ca) => ca.policy,
            None => fields.policy(("authority.lifetime", &authority.lifetime), gate)?,
        };
        let lifetime = fields.duration("lifetime", &spec.lifetime, "90d")?;
        if lifetime < MIN_LIFETIME {
            return Err(fields.invalid("a lifetime is under 10s", "lengthen it"));
        }
        let mut requests = resource.rotate_requests();
        if let Some(ca) = &shared {
            // A shared CA is not one namespace's to replace.
            requests.authorities.clear();
            requests.compromised.retain(|id| ca.store.find(*id).is_none());
        }
        let default_usage =
            if spec.services.is_empty() { UsageSpec::Client } else { UsageSpec::Server };
        let usages = usages(spec.usages.as_deref().unwrap_or(&[default_usage]));
        let services: Vec<_> =
            spec.services.iter().filter(|it| is_ours(&it.name)).cloned().collect();
        let names = dns_names(
            services.iter().map(|it| it.name.as_str()),
            resource.metadata.namespace(),
            cluster_domain,
        );
        Ok(Self {
            resource: EventTarget::new(Kind::ServiceCertificate, &resource.metadata),
            secret: resource.secret(),
            services,
            leaf: LeafSpec { names, usages, lifetime },
            policy,
            shared,
            is_external: spec.external.is_some(),
            adopts: spec.adopt == Some(true),
            requests,
        })
    }

    /// The leaf with the names of `more` Services too.
    pub(super) fn leaf_with<'a>(
        &'a self,
        more: impl Iterator<Item = &'a str>,
        cluster_domain: &str,
    ) -> LeafSpec {
        let services = self.services.iter().map(|it| it.name.as_str()).chain(more);
        LeafSpec {
            names: dns_names(services, &self.secret.namespace, cluster_domain),
            ..self.leaf.clone()
        }
    }

    pub(super) fn lists_service(&self, service: &ObjectRef) -> bool {
        service.namespace == self.secret.namespace
            && self.services.iter().any(|each| each.name == service.name)
    }

    pub(super) fn is_for_clients(&self) -> bool {
        self.leaf.usages.contains(&Usage::Client)
    }
}

/// Every name by which the Services can be called. The first becomes the common name.
fn dns_names<'a>(
    services: impl Iterator<Item = &'a str>,
    namespace: &str,
    cluster_domain: &str,
) -> Vec<AltName> {
    let mut names = Vec::new();
    for name in services {
        let full = format!("{name}.{namespace}.svc");
        for form in [
            full.clone(),
            format!("{full}.{cluster_domain}"),
            format!("{name}.{namespace}"),
            name.to_owned(),
        ] {
            let form = AltName::Dns(form);
            if !names.contains(&form) {
                names.push(form);
            }
        }
    }
    names
}

fn usages(listed: &[UsageSpec]) -> Vec<Usage> {
    let all = [(UsageSpec::Server, Usage::Server), (UsageSpec::Client, Usage::Client)];
    all.into_iter().filter_map(|(name, usage)| listed.contains(&name).then_some(usage)).collect()
}
