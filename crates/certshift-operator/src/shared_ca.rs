//! What the task of a `ClusterAuthority` and the tasks of its participants tell each other.
//!
//! A participant is a `ServiceCertificate` with `authorityRef` (a member), a bundle's ConfigMap, or
//! a Certificate of cert-manager. The authority publishes a [`SharedCa`], and each participant
//! answers with a [`Report`]. None of it is stored: a new leader begins without reports, and a
//! missing report holds a rotation.

mod registry;
mod report;
mod view;

pub(crate) use registry::{AuthorityEntry, ReportEntry, SharedCas};
pub(crate) use report::{IssuedLeaf, PodReport, Report};
pub(crate) use view::{AuthorityView, ReissuePace, SharedCa};

/// The name of an authority's state Secret is its own name after this.
pub(crate) const STATE_PREFIX: &str = "authority.";
