//! Requests to a Kubernetes API server, each with a time limit.

mod address;
mod api_client;
mod connect;
mod error;
mod far_times;
mod filter;
mod http_status;
mod kubeconfig;
mod nesting;
mod port_forward;
mod raw;
mod response;
mod segment;
mod server_clock;
mod throttling;
mod transport;

pub use api_client::ApiClient;
pub use connect::KubeconfigFlags;
pub(crate) use error::Verb;
pub use error::{ApiError, ApiFailure, TransportError};
use far_times::WithCappedTimes;
pub use filter::ListFilter;
pub use port_forward::PortForward;
pub use raw::RawBody;
pub use response::RawResponse;
pub use segment::url_segment;
pub use transport::OwnCredentials;
