//! `ServiceCertificate`: a Secret, the caBundles that trust it, and the Pods that serve it.
//!
//! The `controller` runs one `reconciler` for each resource. That hands over to `own_ca` if certshift
//! holds the CA, or to `external` if someone else issues the certificate. Both read with `observe`,
//! decide with `plan` and write with `apply`. `list` and `rotate` are the side that the CLI uses.

mod apply;
mod controller;
mod dry_run;
mod external;
mod list;
mod observe;
mod outcome;
mod own_ca;
mod plan;
mod reconciler;
mod refresh_annotation;
mod rotate;
mod spec;
mod state;
mod write_record;
mod x509;

pub(crate) use controller::CertificateController;
pub use list::{ServiceCertificateReport, list};
pub use rotate::RotateRequest;
