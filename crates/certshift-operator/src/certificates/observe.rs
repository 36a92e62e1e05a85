//! Reads all that one `ServiceCertificate` depends on, and probes its Pods.

mod caches;
mod gatherer;
mod pod_watches;
mod reader;

pub(super) use caches::CertificateCaches;
pub(super) use gatherer::{Gatherer, Permits};
pub(super) use reader::{ReadFrom, Reader};
