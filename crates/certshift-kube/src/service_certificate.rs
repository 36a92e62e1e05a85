//! certshift's own custom resource.

mod object;
mod spec;
mod status;

pub use object::ServiceCertificate;
pub use spec::{
    AuthoritySpec, GateSpec, ServiceCertificateSpec, ServiceSpec, UnverifiedSpec, UsageSpec,
    crd_yaml,
};
pub use status::{
    BundleStatus, Condition, ConditionStatus, ConditionType, ServiceCertificateStatus,
    VerifiedReason,
};
