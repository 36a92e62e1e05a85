//! Follows a webhook's Service or URL to the addresses that the API server dials.

use std::collections::BTreeMap;

use certshift_kube::objects::{CallTarget, IpFamily, ObjectMetaExt, PodSummary, ServiceExt};
use certshift_kube::{ApiClient, Kind, ListFilter, ObjectRef};
use certshift_runtime::Endpoint;
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;

use super::linkerd::LinkerdSettings;
use super::read_error::ReadError;
use super::workloads::{self, WorkloadScale};
use crate::webhook::Webhook;

/// Doctor calls at most this many backends of one webhook.
pub(crate) const MAX_BACKENDS: usize = 20;

pub(crate) struct WebhookEndpoints {
    pub(crate) lookup: EndpointLookup,
    /// The webhook's Service, if it was read and is not an ExternalName.
    pub(crate) service: Option<Service>,
    /// The Pods that the Service selects, ready or not, without those that have finished.
    pub(crate) pods: Vec<PodSummary>,
    /// What `pods` leaves out about Linkerd, for each Pod.
    pub(crate) linkerd: BTreeMap<ObjectRef, LinkerdSettings>,
    /// Why the Pods could not be listed.
    pub(crate) pods_error: Option<ReadError>,
    /// The ready backends that doctor calls, sorted by name.
    pub(crate) backends: Vec<Backend>,
    /// The workloads behind the Service. They are read only if no backend was found.
    pub(crate) workloads: Vec<WorkloadScale>,
}

/// Where the search for backends ended.
pub(crate) enum EndpointLookup {
    /// The webhook is called by URL, and has no Service.
    Url,
    ServiceUnreadable(ReadError),
    ServiceMissing,
    /// The Service is an alias for this host.
    ExternalName(String),
    /// The Service lacks the port that the webhook calls.
    PortMissing,
    /// The Service's `targetPort` is a name that none of its Pods gives to a port.
    TargetPortMissing,
    EndpointsUnreadable(ReadError),
    /// The EndpointSlices were read. `ready` may exceed [`MAX_BACKENDS`].
    Endpoints {
        ready: usize,
    },
}

/// One address that the API server dials.
#[derive(Clone)]
pub(crate) struct Backend {
    pub(crate) address: Endpoint,
    pub(crate) pod: Option<ObjectRef>,
}

impl WebhookEndpoints {
    pub(super) async fn find(client: &ApiClient, webhook: &Webhook) -> Self {
        match &webhook.target.calls {
            CallTarget::Url(url) => Self::external(EndpointLookup::Url, Endpoint::of_url(url)),
            CallTarget::Service { service, port, .. } => match client.get(service).await {
                Ok(Some(service)) => Self::through_service(client, service, *port).await,
                Ok(None) => Self::empty(EndpointLookup::ServiceMissing),
                Err(error) => Self::empty(EndpointLookup::ServiceUnreadable(error.into())),
            },
        }
    }

    pub(super) fn pod_of(&self, backend: &Backend) -> Option<&PodSummary> {
        self.pods.iter().find(|pod| Some(&pod.object) == backend.pod.as_ref())
    }

    async fn through_service(client: &ApiClient, service: Service, port: u16) -> Self {
        let external_name = service.spec.as_ref().and_then(|spec| spec.external_name.clone());
        if let Some(host) = external_name.filter(|host| !host.is_empty()) {
            let address = Endpoint { host: host.clone(), port };
            return Self::external(EndpointLookup::ExternalName(host), Some(address));
        }
        let (pods, pods_error) = match selected_pods(client, &service).await {
            Ok(pods) => (pods, None),
            Err(error) => (Vec::new(), Some(error)),
        };
        let settings = |pod: &Pod| (Kind::Pod.object(&pod.metadata), LinkerdSettings::of(pod));
        let linkerd = pods.iter().map(settings).collect();
        let pods: Vec<_> =
            pods.into_iter().map(PodSummary::from).filter(|pod| !pod.has_finished).collect();
        let (lookup, mut backends) = match ready_backends(client, &service, port, &pods).await {
            Ok(backends) => (EndpointLookup::Endpoints { ready: backends.len() }, backends),
            Err(lookup) => (lookup, Vec::new()),
        };
        backends.sort_by_key(Backend::name);
        backends.truncate(MAX_BACKENDS);
        let workloads = if backends.is_empty() {
            workloads::behind(client, &service).await
        } else {
            Vec::new()
        };
        Self { lookup, service: Some(service), pods, linkerd, pods_error, backends, workloads }
    }

    fn external(lookup: EndpointLookup, address: Option<Endpoint>) -> Self {
        let backend = address.map(|address| Backend { address, pod: None });
        Self { backends: backend.into_iter().collect(), ..Self::empty(lookup) }
    }

    pub(crate) fn empty(lookup: EndpointLookup) -> Self {
        Self {
            lookup,
            service: None,
            pods: Vec::new(),
            linkerd: BTreeMap::new(),
            pods_error: None,
            backends: Vec::new(),
            workloads: Vec::new(),
        }
    }
}

impl Backend {
    /// The Pod, or else the address.
    pub(crate) fn name(&self) -> String {
        self.pod.as_ref().map_or_else(|| self.address.to_string(), ToString::to_string)
    }
}

async fn selected_pods(client: &ApiClient, service: &Service) -> Result<Vec<Pod>, ReadError> {
    let Some(selector) = service.selector() else { return Ok(Vec::new()) };
    let filter = ListFilter::within(Some(service.metadata.namespace())).labels(selector);
    Ok(client.list(Kind::Pod, &filter).await?)
}

/// Returns all ready backends behind the Service's `port`, or what ended the search for them.
async fn ready_backends(
    client: &ApiClient,
    service: &Service,
    port: u16,
    pods: &[PodSummary],
) -> Result<Vec<Backend>, EndpointLookup> {
    let port_name = service.port(port).ok_or(EndpointLookup::PortMissing)?.name.as_deref();
    if !pods.is_empty() && pods.iter().all(|pod| service.target_port(port, pod).is_none()) {
        return Err(EndpointLookup::TargetPortMissing);
    }
    let (namespace, name) = (service.metadata.namespace(), service.metadata.name());
    let filter =
        ListFilter::within(Some(namespace)).labels(format!("kubernetes.io/service-name={name}"));
    let slices = client.list(Kind::EndpointSlice, &filter).await;
    let slices = slices.map_err(|error| EndpointLookup::EndpointsUnreadable(error.into()))?;

    // A dual-stack Service has slices for both families, and the API server calls only the first.
    let family = service.spec.as_ref().and_then(IpFamily::primary_of);
    let is_called =
        |slice: &&EndpointSlice| family.is_none() || IpFamily::named(&slice.address_type) == family;
    let mut backends: Vec<Backend> = Vec::new();
    for slice in slices.iter().filter(is_called) {
        for backend in backends_in(slice, port_name.unwrap_or_default(), namespace) {
            // A Pod may be in two slices for a while.
            if backend.pod.is_none() || backends.iter().all(|known| known.pod != backend.pod) {
                backends.push(backend);
            }
        }
    }
    Ok(backends)
}

fn backends_in(slice: &EndpointSlice, port_name: &str, namespace: &str) -> Vec<Backend> {
    let mut ports = slice.ports.iter().flatten();
    let named = ports.find(|port| port.name.as_deref().unwrap_or_default() == port_name);
    let Some(port) = named.and_then(|it| u16::try_from(it.port.unwrap_or_default()).ok()) else {
        return Vec::new();
    };
    // An endpoint with no `ready` condition counts as ready.
    let ready = slice.endpoints.iter().filter(|endpoint| {
        endpoint.conditions.as_ref().and_then(|conditions| conditions.ready) != Some(false)
    });
    let backends = ready.filter_map(|endpoint| {
        let pod = endpoint.target_ref.as_ref().filter(|it| it.kind.as_deref() == Some("Pod"));
        Some(Backend {
            address: Endpoint { host: endpoint.addresses.first()?.clone(), port },
            pod: pod.map(|pod| Kind::Pod.named(namespace, pod.name.as_deref().unwrap_or_default())),
        })
    });
    backends.collect()
}
