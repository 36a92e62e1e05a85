//! From a Service and a port to the addresses that the API server dials.

use certshift_core::{Code, Problem, text};
use certshift_runtime::Endpoint;
use serde::Deserialize;

use crate::report::{Check, Fault};
use crate::webhook::Patient;
use certshift_kube::legacy::api::{ApiError, Cluster, Filter, Kind, ObjectRef};
use certshift_kube::legacy::objects::{Pod, Service, Target, Via};

/// More replicas than this are not all dialled.
const MOST_ENDPOINTS: usize = 20;

pub(crate) struct Route {
    pub(crate) service: Option<Service>,
    /// All that the Service selects, ready or not.
    pub(crate) pods: Vec<Pod>,
    pub(crate) pods_unread: Option<Check>,
    pub(crate) stops: Vec<Stop>,
    pub(crate) service_check: Check,
    pub(crate) endpoints_check: Check,
}

pub(crate) struct Stop {
    pub(crate) address: Endpoint,
    pub(crate) pod: Option<ObjectRef>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Slice {
    endpoints: Vec<SliceEndpoint>,
    ports: Vec<SlicePort>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceEndpoint {
    addresses: Vec<String>,
    conditions: serde_json::Value,
    target_ref: certshift_kube::legacy::objects::Owner,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SlicePort {
    name: String,
    port: u16,
}

impl Route {
    pub(crate) async fn find(cluster: &Cluster, patient: &Patient) -> Self {
        let unreached = || Check::NotChecked("the hop before it has not passed".to_owned());
        let mut route = Self {
            service: None,
            pods: Vec::new(),
            pods_unread: None,
            stops: Vec::new(),
            service_check: unreached(),
            endpoints_check: unreached(),
        };
        match &patient.site.target {
            Target::Url(url) => route.leave_cluster(Endpoint::of_url(url), "it is called by URL"),
            Target::Service { service, port, .. } => {
                route.service_check = match cluster.get::<Service>(service).await {
                    Ok(Some(found)) => route.follow(cluster, patient, found, *port).await,
                    Ok(None) => {
                        let object = &patient.site.object;
                        let fix = format!(
                            "create it or, if it was uninstalled: kubectl delete {} {}",
                            object.kind.name().to_lowercase(),
                            text::shell_word(&object.name)
                        );
                        // Deleting a CRD would delete all of its objects.
                        let fix = if object.kind == Kind::Definition {
                            "create it, or correct the CRD's clientConfig.service".to_owned()
                        } else {
                            fix
                        };
                        let fault = Fault::new(
                            Code::ServiceMissing,
                            format!("calls {service}, which does not exist"),
                            fix,
                        );
                        fault.seen_as(format!("service {:?} not found", service.name)).into()
                    }
                    Err(error) => unread(error),
                };
            }
        }
        route
    }

    /// The one Secret that its Pods mount, or else the one that sounds like a certificate.
    pub(crate) fn mounted_secret(&self) -> Option<&ObjectRef> {
        let uses = self
            .pods
            .first()?
            .uses
            .iter()
            .filter(|each| each.source.kind == Kind::Secret && each.via == Via::Volume);
        uses.map(|each| &each.source)
            .max_by_key(|it| it.name.contains("cert") || it.name.contains("tls"))
    }

    pub(crate) fn managed_fix(&self, patient: &Patient) -> String {
        let service = patient.site.service().map_or("SERVICE", |(service, _)| &service.name);
        let secret = self.mounted_secret().map_or("SECRET", |secret| &secret.name);
        format!(
            "apply a ServiceCertificate with spec: {{secretName: {secret}, services: [{{name: {service}}}], adopt: true}}"
        )
    }

    fn leave_cluster(&mut self, address: Option<Endpoint>, why: &str) {
        self.stops.extend(address.map(|address| Stop { address, pod: None }));
        self.service_check = Check::NotChecked(why.to_owned());
        self.endpoints_check = self.service_check.clone();
    }

    /// Returns how the Service itself fares.
    async fn follow(
        &mut self,
        cluster: &Cluster,
        patient: &Patient,
        service: Service,
        number: u16,
    ) -> Check {
        let (namespace, name) = (service.metadata.namespace.clone(), service.metadata.name.clone());
        if !service.spec.external_name.is_empty() {
            let host = service.spec.external_name.clone();
            self.leave_cluster(
                Some(Endpoint { host: host.clone(), port: number }),
                "the Service is an ExternalName",
            );
            return Check::Passed(format!("leads to {host}"));
        }
        let here = Filter::within(Some(&namespace));
        if !service.spec.selector.is_empty() {
            match cluster.list(Kind::Pod, &here.clone().labels(service.selector().query())).await {
                Ok(pods) => self.pods = pods,
                Err(error) => self.pods_unread = Some(unread(error)),
            }
            self.pods.retain(|pod| !pod.has_ended);
        }
        let service = self.service.insert(service);
        let Some(port) = service.port(number).cloned() else {
            let offered: Vec<_> =
                service.spec.ports.iter().map(|port| port.port.to_string()).collect();
            let message = format!(
                "calls port {number}, and service/{namespace}/{name} has {}",
                offered.join(", ")
            );
            let fix = patient.patch(
                &format!("{}/service/port", patient.site.pointer()),
                offered.first().map_or("PORT", String::as_str),
            );
            return Fault::new(Code::PortMismatch, message, fix)
                .seen_as(format!("no service port {number} found for service {name:?}"))
                .into();
        };
        let no_endpoints = format!("no endpoints available for service {name:?}");
        if !self.pods.is_empty()
            && self.pods.iter().all(|pod| service.target_port(number, pod).is_none())
        {
            let message = format!(
                "calls port {number} of service/{namespace}/{name}, whose targetPort no Pod has a port named for"
            );
            let fix = format!(
                "give its number as the targetPort: kubectl -n {namespace} edit service {name}"
            );
            return Fault::new(Code::PortMismatch, message, fix).seen_as(no_endpoints).into();
        }

        let slices = cluster
            .list::<Slice>(
                Kind::EndpointSlice,
                &here.labels(format!("kubernetes.io/service-name={name}")),
            )
            .await;
        self.endpoints_check = match slices {
            Err(error) => unread(error),
            Ok(slices) => {
                let ready = self.take_stops(&slices, &port.name, &namespace);
                let selector =
                    self.service.as_ref().map(|it| it.selector().query()).unwrap_or_default();
                let pods = match self.pods_unread {
                    Some(_) => "Pods that you may not list".to_owned(),
                    None => text::count(self.pods.len(), "Pod"),
                };
                match ready {
                    0 => {
                        let fix = format!(
                            "see why: kubectl -n {namespace} describe pods -l {}",
                            text::shell_word(&selector)
                        );
                        let message = format!("has no ready endpoint; its Service selects {pods}");
                        Fault::new(Code::NoEndpoints, message, fix).seen_as(no_endpoints).into()
                    }
                    1..=MOST_ENDPOINTS => Check::Passed(format!("{ready} ready")),
                    _ => Check::NotChecked(format!(
                        "{ready} are ready, of which the first {MOST_ENDPOINTS} are tried"
                    )),
                }
            }
        };
        Check::Passed(format!("service/{namespace}/{name} has port {number}"))
    }

    /// Returns how many are ready.
    fn take_stops(&mut self, slices: &[Slice], port_name: &str, namespace: &str) -> usize {
        for slice in slices {
            let Some(SlicePort { port, .. }) = slice.ports.iter().find(|it| it.name == port_name)
            else {
                continue;
            };
            for each in slice
                .endpoints
                .iter()
                .filter(|it| it.conditions.get("ready") != Some(&false.into()))
            {
                let pod = (each.target_ref.kind == "Pod")
                    .then(|| Kind::Pod.named(namespace, &each.target_ref.name));
                // A Pod with two address families is in two slices.
                if let Some(host) = each.addresses.first()
                    && (pod.is_none() || self.stops.iter().all(|it| it.pod != pod))
                {
                    self.stops
                        .push(Stop { address: Endpoint { host: host.clone(), port: *port }, pod });
                }
            }
        }
        let ready = self.stops.len();
        self.stops.sort_by_key(Stop::name);
        self.stops.truncate(MOST_ENDPOINTS);
        ready
    }
}

impl Stop {
    pub(crate) fn name(&self) -> String {
        self.pod.as_ref().map_or_else(|| self.address.to_string(), ToString::to_string)
    }

    /// A command that shows what the program says.
    pub(crate) fn logs(&self) -> String {
        let of = |pod: &ObjectRef| {
            format!(
                "kubectl -n {} logs --all-containers {}",
                pod.namespace,
                text::shell_word(&pod.name)
            )
        };
        self.pod.as_ref().map_or_else(|| "read its log".to_owned(), of)
    }
}

/// A hop that could not be looked at, with the permission that is missing.
pub(crate) fn unread(error: ApiError) -> Check {
    Check::NotChecked(why_unread(error))
}

pub(crate) fn why_unread(error: ApiError) -> String {
    match Problem::from(error) {
        Problem { code: Code::Forbidden, fix, .. } => format!("not allowed: {fix}"),
        problem => format!("{} {}", problem.source, problem.message),
    }
}
