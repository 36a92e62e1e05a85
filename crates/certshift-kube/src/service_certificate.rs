//! The custom resource for one certificate.

mod object;
mod spec;
mod status;

pub use object::ServiceCertificate;
pub use spec::{
    AuthorityRef, AuthoritySpec, GateSpec, ServiceCertificateSpec, ServiceSpec, UnverifiedSpec,
    UsageSpec, crd_yaml,
};
pub use status::{BundleStatus, ServiceCertificateStatus};
