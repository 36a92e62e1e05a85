//! Reads all that one `ServiceCertificate` depends on, and probes its Pods.

mod caches;
mod observation;
mod pod_evidence;

pub(super) use caches::{CertificateCaches, ServiceCertificateSummary};
pub(super) use observation::{Observation, ReadFrom};
pub(super) use pod_evidence::PodProber;
