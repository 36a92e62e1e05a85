//! Adapters for HTTP and gRPC libraries, each behind its feature.

#[cfg(feature = "axum")]
mod axum;
#[cfg(any(feature = "hyper-client", feature = "tonic-client"))]
mod connector;
#[cfg(feature = "tonic-client")]
pub(crate) mod grpc_client;
#[cfg(feature = "tonic-server")]
mod grpc_server;
#[cfg(feature = "hyper-client")]
pub(crate) mod hyper_client;
#[cfg(feature = "hyper-server")]
mod hyper_server;
#[cfg(feature = "reqwest")]
pub(crate) mod reqwest_client;
#[cfg(any(feature = "hyper-server", feature = "tonic-server"))]
mod serve;
