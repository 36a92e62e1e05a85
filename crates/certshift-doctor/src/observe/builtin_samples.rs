//! Made-up objects of the kinds that admission webhooks match most often.

use certshift_kube::objects::StringMap;
use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec};
use k8s_openapi::api::core::v1::{
    Capabilities, ConfigMap, Container, Pod, PodSpec, PodTemplateSpec, SeccompProfile,
    SecurityContext, Service, ServiceAccount, ServicePort, ServiceSpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::{NamespaceResourceScope, Resource};
use serde::Serialize;

use super::resource_type::{Operation, ResourceType};
use super::sample_object::{SAMPLE_NAME, SampleObject};

/// Objects that pass validation and the `restricted` Pod Security level, once they have metadata.
pub(super) fn samples() -> [SampleObject; 5] {
    [
        sample(&ConfigMap::default()),
        sample(&Pod { spec: Some(pod_spec()), ..Pod::default() }),
        sample(&deployment()),
        sample(&service()),
        sample(&ServiceAccount::default()),
    ]
}

/// The object to review when none was found that the webhook matches.
pub(super) fn fallback() -> SampleObject {
    SampleObject::empty(ResourceType::of::<ConfigMap>()).with_metadata("default", StringMap::new())
}

fn sample<K: Resource<Scope = NamespaceResourceScope> + Serialize>(object: &K) -> SampleObject {
    SampleObject {
        resource: ResourceType::of::<K>(),
        object: serde_json::to_value(object).unwrap_or_default(),
        operation: Operation::Create,
        is_realistic: true,
    }
}

fn pod_spec() -> PodSpec {
    let restricted = SecurityContext {
        run_as_non_root: Some(true),
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { add: None, drop: Some(vec!["ALL".to_owned()]) }),
        seccomp_profile: Some(SeccompProfile {
            type_: "RuntimeDefault".to_owned(),
            ..SeccompProfile::default()
        }),
        ..SecurityContext::default()
    };
    let container = Container {
        name: "app".to_owned(),
        image: Some("registry.k8s.io/pause:3.10".to_owned()),
        security_context: Some(restricted),
        ..Container::default()
    };
    PodSpec { containers: vec![container], ..PodSpec::default() }
}

fn deployment() -> Deployment {
    let labels = Some(StringMap::from([("app".to_owned(), SAMPLE_NAME.to_owned())]));
    let spec = DeploymentSpec {
        selector: LabelSelector { match_labels: labels.clone(), ..LabelSelector::default() },
        template: PodTemplateSpec {
            metadata: Some(ObjectMeta { labels, ..ObjectMeta::default() }),
            spec: Some(pod_spec()),
        },
        ..DeploymentSpec::default()
    };
    Deployment { spec: Some(spec), ..Deployment::default() }
}

fn service() -> Service {
    let port = ServicePort { port: 443, ..ServicePort::default() };
    let spec = ServiceSpec { ports: Some(vec![port]), ..ServiceSpec::default() };
    Service { spec: Some(spec), ..Service::default() }
}
