//! All of doctor's I/O. It reads objects and makes calls, and returns what it saw as plain data.

mod aggregated_api;
mod builtin_samples;
mod call_outcome;
mod endpoints;
mod linkerd;
mod live_call;
mod manifest;
mod metrics;
mod observation;
mod pod_proxy;
mod port_forward;
mod read_error;
mod request;
mod resource_type;
mod review;
mod sample_finder;
mod sample_object;
mod status_body;
mod traffic_policies;
mod webhook_list;
mod workloads;

pub(crate) use aggregated_api::{AggregatedApiCalls, EXTERNAL_METRICS, ReadKind, ResourceRead};
pub(crate) use call_outcome::CallOutcome;
pub(crate) use endpoints::{Backend, EndpointLookup, MAX_BACKENDS, WebhookEndpoints};
pub(crate) use linkerd::{LinkerdPolicies, LinkerdServer};
pub(crate) use live_call::{ConvertingList, DryRun, LiveCall};
pub(crate) use metrics::{CallCounts, CallCountsResult, MetricsBeforeAndAfter, MetricsError};
pub(crate) use observation::{BackendObservation, Observation};
pub(crate) use pod_proxy::NewConnection;
pub(crate) use read_error::ReadError;
pub(crate) use request::RequestError;
pub(crate) use resource_type::{Operation, ResourceType};
pub(crate) use review::{REVIEW_UID, Review};
pub(crate) use sample_finder::SampleFinder;
pub(crate) use sample_object::LAST_APPLIED;
pub(crate) use traffic_policies::{
    ISTIO_EXCLUDED_PORTS, ISTIO_INCLUDED_PORTS, LINKERD_SKIPPED_PORTS, MeshPolicies, MtlsMode,
    PeerAuthentication, PeerAuthentications, PodTrafficPolicies, includes_port,
};
pub(crate) use webhook_list::WebhookList;
pub(crate) use workloads::WorkloadScale;
