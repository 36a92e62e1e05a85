//! All of doctor's I/O. It reads objects and makes calls, and returns what it saw as plain data.

mod call_outcome;
mod live_call;
mod manifest;
mod metrics;
mod observation;
mod pod_network;
mod pod_proxy;
mod port_forward;
mod read_error;
mod resource_type;
mod review;
mod route;
mod sample;
mod sample_finder;
mod status_body;
mod webhook_list;
mod well_known;

pub(crate) use call_outcome::CallOutcome;
pub(crate) use live_call::{ConvertingList, DryRun, LiveCall, RequestError};
pub(crate) use metrics::{CallCounts, MetricsError, MetricsWindow, WebhookCounts};
pub(crate) use observation::{BackendObservation, Observation};
pub(crate) use pod_network::{Mesh, MtlsMode, PeerAuthentications, PodNetwork, Sidecar};
pub(crate) use read_error::ReadError;
pub(crate) use resource_type::{Operation, ResourceType};
pub(crate) use review::{REVIEW_UID, Review};
pub(crate) use route::{Backend, MAX_BACKENDS, Resolution, Route};
pub(crate) use sample::LAST_APPLIED;
pub(crate) use sample_finder::SampleFinder;
pub(crate) use webhook_list::WebhookList;
