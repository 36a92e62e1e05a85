//! The Kubernetes operator: its controllers, and the leader election that runs them.
//!
//! - `certificates` keeps each `ServiceCertificate`'s Secret and caBundles, and rotates its CA.
//! - `authorities` keeps each `ClusterAuthority`: one CA that many namespaces share.
//! - `on_change` gets a changed Secret or ConfigMap to the workloads and KEDA objects that use it.
//! - `cluster_api` tells Cluster API when a Machine's certificates were renewed in place.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

mod announcement;
pub mod authorities;
mod certificate_secret;
pub mod certificates;
mod clocks;
mod cluster_api;
mod context;
mod delivery;
mod gate_memory;
mod gate_settings;
mod health;
mod keda_version;
pub mod on_change;
mod pod_evidence;
mod reconcile;
mod rotate;
mod run;
mod secret_writes;
mod settings;
mod shared_ca;
mod write_record;
mod x509;

pub use rotate::{RotateRequest, RotationStatus};
pub use run::run;
pub use settings::OperatorSettings;
