//! Carries requests to the API server of a context, with its TLS settings, proxy and credentials.
//!
//! This replaces kube's own stack. That one refuses a version 1 client certificate, needs the
//! system's CAs even when it verifies nothing, reads files of any size, and runs an exec plugin
//! three times.

mod connector;
mod credentials;
mod exec_plugin;
mod no_proxy;
mod proxy;
mod service;
mod session;
mod tls;

pub use credentials::OwnCredentials;
pub(super) use proxy::Proxy;
pub(super) use service::client_for;
