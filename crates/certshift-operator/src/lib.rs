//! The Kubernetes operator: three controllers, and the leader election that runs them.
//!
//! - `certificates` keeps each `ServiceCertificate`'s Secret and caBundles, and rotates its CA.
//! - `on_change` gets a changed Secret or ConfigMap to the workloads and KEDA objects that use it.
//! - `cluster_api` tells Cluster API when a Machine's certificates were renewed in place.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

mod announcement;
mod certificate_secret;
pub mod certificates;
mod clocks;
mod cluster_api;
mod context;
mod delivery;
mod health;
mod keda_version;
pub mod on_change;
mod pod_evidence;
mod reconcile;
mod run;
mod settings;
mod write_record;
mod x509;

pub use run::run;
pub use settings::OperatorSettings;
