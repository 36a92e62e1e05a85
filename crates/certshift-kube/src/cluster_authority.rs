//! The custom resource for a CA that many namespaces share.

mod object;
mod spec;
mod status;

pub use object::ClusterAuthority;
pub use spec::{CertManagerSpec, ClusterAuthoritySpec, NamespaceSelector, crd_yaml};
pub use status::{ClusterAuthorityStatus, Counts};
