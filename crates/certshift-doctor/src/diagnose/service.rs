//! The `service` and `endpoints` hops: whether the webhook's Service leads to ready backends.

use certshift_core::Code;
use certshift_core::text::{count, shell_word};
use certshift_kube::objects::{ObjectMetaExt, ServiceExt};
use certshift_kube::{Kind, ObjectRef};
use k8s_openapi::api::core::v1::Service;

use super::fix;
use super::outcome::{HopFailure, HopOutcome};
use crate::observe::{EndpointLookup, MAX_BACKENDS, WebhookEndpoints, WorkloadScale};
use crate::webhook::Webhook;

const CALLED_BY_URL: &str = "it is called by URL";

pub(super) fn check_service(webhook: &Webhook, endpoints: &WebhookEndpoints) -> HopOutcome {
    let Some((service, port)) = webhook.target.service() else {
        return HopOutcome::not_checked(CALLED_BY_URL);
    };
    match &endpoints.lookup {
        EndpointLookup::Url => HopOutcome::not_checked(CALLED_BY_URL),
        EndpointLookup::ServiceUnreadable(error) => HopOutcome::not_checked(error),
        EndpointLookup::ServiceMissing => service_missing(webhook, service).into(),
        EndpointLookup::ExternalName(host) => HopOutcome::Passed(format!("leads to {host}")),
        EndpointLookup::PortMissing => port_missing(webhook, endpoints, service, port).into(),
        EndpointLookup::TargetPortMissing => target_port_missing(service, port).into(),
        EndpointLookup::EndpointsUnreadable(_) | EndpointLookup::Endpoints { .. } => {
            HopOutcome::Passed(format!("{service} has port {port}"))
        }
    }
}

pub(super) fn check_endpoints(endpoints: &WebhookEndpoints) -> HopOutcome {
    match (&endpoints.lookup, &endpoints.service) {
        (EndpointLookup::Url, _) => HopOutcome::not_checked(CALLED_BY_URL),
        (EndpointLookup::ExternalName(_), _) => {
            HopOutcome::not_checked("the Service is an ExternalName")
        }
        (EndpointLookup::EndpointsUnreadable(_), Some(service))
            if selects_no_pod(endpoints, service) =>
        {
            no_endpoints(endpoints, service).into()
        }
        (EndpointLookup::EndpointsUnreadable(error), _) => HopOutcome::not_checked(error),
        (EndpointLookup::Endpoints { ready }, Some(service)) => match ready {
            0 => no_endpoints(endpoints, service).into(),
            1..=MAX_BACKENDS => HopOutcome::Passed(format!("{ready} ready")),
            _ => HopOutcome::NotChecked(format!(
                "{ready} are ready, of which the first {MAX_BACKENDS} are tried"
            )),
        },
        _ => HopOutcome::not_reached(),
    }
}

fn service_missing(webhook: &Webhook, service: &ObjectRef) -> HopFailure {
    let fix = match webhook.kind() {
        // Deleting a CRD would delete all of its objects.
        Kind::CustomResourceDefinition => {
            "create it, or correct the CRD's clientConfig.service".to_owned()
        }
        kind => format!(
            "create it or, if it was uninstalled: kubectl delete {} {}",
            kind.name().to_lowercase(),
            shell_word(&webhook.target.object.name)
        ),
    };
    HopFailure::new(Code::ServiceMissing, format!("calls {service}, which does not exist"), fix)
        .with_api_server_error(format!("service {:?} not found", service.name))
}

fn port_missing(
    webhook: &Webhook,
    endpoints: &WebhookEndpoints,
    service: &ObjectRef,
    port: u16,
) -> HopFailure {
    let ports = endpoints.service.iter().flat_map(ServiceExt::ports);
    let offered: Vec<_> = ports.map(|offered| offered.port.to_string()).collect();
    let message = format!("calls port {port}, and {service} has {}", offered.join(", "));
    let suggested = offered.first().map_or("PORT", String::as_str);
    let fix = fix::patch_client_config(webhook, "service/port", suggested);
    let error = format!("no service port {port} found for service {:?}", service.name);
    HopFailure::new(Code::PortMismatch, message, fix).with_api_server_error(error)
}

fn target_port_missing(service: &ObjectRef, port: u16) -> HopFailure {
    let ObjectRef { namespace, name, .. } = service;
    let message =
        format!("calls port {port} of {service}, whose targetPort no Pod has a port named for");
    let fix =
        format!("give its number as the targetPort: kubectl -n {namespace} edit service {name}");
    HopFailure::new(Code::PortMismatch, message, fix)
        .with_api_server_error(no_endpoints_error(name))
}

fn selects_no_pod(endpoints: &WebhookEndpoints, service: &Service) -> bool {
    service.selector().is_some() && endpoints.pods_error.is_none() && endpoints.pods.is_empty()
}

fn no_endpoints(endpoints: &WebhookEndpoints, service: &Service) -> HopFailure {
    let failure = match endpoints.workloads.as_slice() {
        all @ [first, ..] if all.iter().all(|it| it.replicas == 0) => scaled_to_zero(first),
        _ => no_ready_pod(endpoints, service),
    };
    failure.with_api_server_error(no_endpoints_error(service.metadata.name()))
}

fn scaled_to_zero(WorkloadScale { object, .. }: &WorkloadScale) -> HopFailure {
    let message = format!("has no ready endpoint, because {object} is scaled to 0");
    let (kind, name) = (object.kind.name().to_lowercase(), shell_word(&object.name));
    let fix = format!("kubectl -n {} scale {kind} {name} --replicas 1", object.namespace);
    let failure = HopFailure::new(Code::NoEndpoints, message, fix);
    HopFailure { object_at_fault: Some(object.clone()), ..failure }
}

fn no_ready_pod(endpoints: &WebhookEndpoints, service: &Service) -> HopFailure {
    let pods = match endpoints.pods_error {
        Some(_) => "Pods that you may not list".to_owned(),
        None => count(endpoints.pods.len(), "Pod"),
    };
    let message = format!("has no ready endpoint; its Service selects {pods}");
    let namespace = service.metadata.namespace();
    let selector = service.selector().unwrap_or_default().to_string();
    let fix = format!("see why: kubectl -n {namespace} describe pods -l {}", shell_word(&selector));
    HopFailure::new(Code::NoEndpoints, message, fix)
}

fn no_endpoints_error(service_name: &str) -> String {
    format!("no endpoints available for service {service_name:?}")
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::observe::ReadError;

    #[test]
    fn a_workload_is_blamed_only_if_none_behind_the_service_wants_a_pod() {
        let none_ready = || EndpointLookup::Endpoints { ready: 0 };
        let error = || ReadError { reason: "not allowed".into() };
        let unreadable = || EndpointLookup::EndpointsUnreadable(error());
        let cases = [
            (none_ready(), None, vec![0], "deployment/apps/hook is scaled to 0"),
            (none_ready(), Some(error()), vec![0, 0], "is scaled to 0"),
            (none_ready(), None, vec![0, 1], "its Service selects 0 Pods"),
            (none_ready(), None, vec![], "its Service selects 0 Pods"),
            (unreadable(), None, vec![0], "is scaled to 0"),
            (unreadable(), Some(error()), vec![], "not allowed"),
        ];
        for (lookup, pods_error, replicas, expected) in cases {
            let object = || Kind::Deployment.named("apps", "hook");
            let workloads =
                replicas.iter().map(|&it| WorkloadScale { object: object(), replicas: it });
            let endpoints = WebhookEndpoints {
                service: from_value(json!({ "spec": { "selector": { "app": "hook" } } })).unwrap(),
                pods_error,
                workloads: workloads.collect(),
                ..WebhookEndpoints::empty(lookup)
            };
            let (HopOutcome::Failed(HopFailure { message: found, .. })
            | HopOutcome::NotChecked(found)
            | HopOutcome::Passed(found)) = check_endpoints(&endpoints);
            assert!(found.ends_with(expected), "{replicas:?}: {found}");
        }
    }
}
