//! `ServiceCertificate`: a Secret, the caBundles that trust it, and the Pods that serve it.
//!
//! The `controller` runs one `reconciler` for each resource. That fills an `observation` with
//! `observe`, has `plan` turn it into `step`s, and carries those out with `apply`. `list` is the
//! side that the CLI uses.

mod apply;
mod claim;
mod controller;
mod list;
mod memory;
mod observation;
mod observe;
mod plan;
mod reconciler;
mod spec;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod unused_state;

pub(crate) use claim::Claim;
pub(crate) use controller::CertificateController;
pub use list::{ServiceCertificateReport, list};
pub(crate) use reconciler::SharedByCertificates;
