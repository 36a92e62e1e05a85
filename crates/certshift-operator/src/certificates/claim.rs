//! What the cache keeps of a `ServiceCertificate`: the Secret and the Services that it claims.

use certshift_kube::annotations::ROTATE;
use certshift_kube::conditions::{ConditionType, HasConditions};
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::service_certificate::ServiceCertificate;
use certshift_kube::watch::Topic;
use certshift_kube::{Kind, ObjectRef};
use jiff::Timestamp;

#[derive(PartialEq)]
pub(crate) struct Claim {
    pub(super) secret: ObjectRef,
    pub(super) services: Vec<ObjectRef>,
    /// The Services that the operator last managed for it.
    pub(super) held_services: Vec<ObjectRef>,
    authority: Option<String>,
    pub(super) created: Timestamp,
    /// Whether the operator has begun to work on it.
    pub(super) has_phase: bool,
    // The rest is here so that the summary changes, and the reconciler wakes, at each edit by a user.
    uid: String,
    generation: i64,
    rotate_request: Option<String>,
    has_conditions: bool,
}

impl Claim {
    pub(super) fn of(resource: &ServiceCertificate) -> Self {
        let ServiceCertificate { metadata, spec, status } = resource;
        let service = |name: &String| Kind::Service.named(metadata.namespace(), name);
        let services: Vec<_> = spec.services.iter().map(|each| service(&each.name)).collect();
        // An older release, or an older CRD, leaves the list out of the status.
        let is_settled =
            status.phase.is_some() && status.observed_generation == metadata.generation();
        let held_services = match status.services.as_slice() {
            [] if is_settled => services.clone(),
            names => names.iter().map(service).collect(),
        };
        Self {
            secret: resource.secret(),
            services,
            held_services,
            authority: resource.authority_name().map(str::to_owned),
            created: metadata.created(),
            has_phase: status.phase.is_some(),
            uid: metadata.uid().to_owned(),
            generation: metadata.generation(),
            rotate_request: metadata.annotation(ROTATE).map(str::to_owned),
            has_conditions: status.condition(ConditionType::Ready).is_some(),
        }
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &ObjectRef> {
        [&self.secret].into_iter().chain(&self.services)
    }

    pub(super) fn topics(&self) -> Vec<Topic> {
        let membership = self.authority.as_deref().map(Self::members_topic);
        self.objects().map(Self::topic).chain(membership).collect()
    }

    /// The topic of the resources that name the `ClusterAuthority` `name`.
    pub(crate) fn members_topic(name: &str) -> Topic {
        Topic::of(("members of", name))
    }

    /// The topic of the resources that claim `object`.
    pub(crate) fn topic(object: &ObjectRef) -> Topic {
        Topic::of(("claims on", object))
    }
}
