//! Gathers everything that is read and tried for one webhook.

use certshift_kube::ApiClient;
use certshift_kube::objects::{PodSummary, StringMap};
use futures_util::future::{OptionFuture, join_all};

use super::endpoints::{Backend, WebhookEndpoints};
use super::live_call::LiveCall;
use super::pod_proxy::{self, PodProxyResult};
use super::port_forward::{PortForwardCall, PortForwardResult};
use super::review::Review;
use super::sample_finder::SampleFinder;
use super::traffic_policies::PodTrafficPolicies;
use crate::options::DialMode;
use crate::webhook::Webhook;

pub(crate) struct Observation {
    pub(crate) endpoints: WebhookEndpoints,
    /// The labels of the Service's namespace. This is `None` for a webhook that is called by URL.
    pub(crate) service_namespace_labels: Option<StringMap>,
    /// The body of the test calls. An APIService gets none, and is asked for its resources instead.
    pub(crate) review: Option<Review>,
    pub(crate) backends: Vec<BackendObservation>,
    pub(crate) live_call: LiveCall,
}

/// The two test calls to one backend, and the objects that could block traffic to it.
pub(crate) struct BackendObservation {
    pub(crate) backend: Backend,
    /// With `--direct`, a TCP connection from this machine replaces the port-forward.
    pub(crate) via_port_forward: PortForwardResult,
    pub(crate) via_pod_proxy: PodProxyResult,
    /// This is `None` unless the backend is one of the Pods that were listed for the Service.
    pub(crate) network: Option<PodTrafficPolicies>,
}

impl Observation {
    /// All calls are made at once, so a webhook that hangs costs only one timeout.
    pub(crate) async fn gather(
        client: &ApiClient,
        samples: &SampleFinder<'_>,
        webhook: &Webhook,
        dial_mode: DialMode,
    ) -> Self {
        let (endpoints, sample) =
            tokio::join!(WebhookEndpoints::find(client, webhook), samples.find(webhook));
        let review = Review::new(webhook, sample.as_ref());

        let observe_backend = async |backend: &Backend| {
            let review = review.as_ref();
            let port_forward = PortForwardCall { client, webhook, backend, review, dial_mode };
            let read_network = |pod: &PodSummary| {
                let linkerd = endpoints.linkerd.get(&pod.object).cloned().unwrap_or_default();
                PodTrafficPolicies::read(client, pod.clone(), linkerd, backend.address.port)
            };
            let (via_port_forward, via_pod_proxy, network) = tokio::join!(
                port_forward.call(),
                pod_proxy::call(client, webhook, backend, endpoints.pod_of(backend), review),
                OptionFuture::from(endpoints.pod_of(backend).map(read_network)),
            );
            let backend = backend.clone();
            BackendObservation { backend, via_port_forward, via_pod_proxy, network }
        };
        let (backends, live_call) = tokio::join!(
            join_all(endpoints.backends.iter().map(observe_backend)),
            LiveCall::trigger(client, webhook, sample.as_ref()),
        );

        let service = webhook.target.service();
        let service_namespace_labels =
            service.map(|(service, _)| samples.namespace_labels(&service.namespace));
        Self { endpoints, service_namespace_labels, review, backends, live_call }
    }
}
