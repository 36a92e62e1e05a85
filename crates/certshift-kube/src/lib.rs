//! The Kubernetes client, watches, Leases and Events, and the types of the objects that certshift
//! reads and writes.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

pub mod annotations;
pub mod client;
pub mod cluster_authority;
pub mod conditions;
pub mod events;
mod kind;
pub mod lease;
pub mod names;
pub mod node_status;
pub mod objects;
mod parse;
pub mod patch;
mod schema;
pub mod service_certificate;
pub mod watch;

pub use client::{ApiClient, ApiError, KubeconfigFlags, ListFilter};
pub use kind::{Kind, ObjectRef};
pub use parse::FromObject;
