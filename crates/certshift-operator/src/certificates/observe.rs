//! Reads all that one `ServiceCertificate` depends on.

mod caches;
mod reader;

pub(super) use caches::CertificateCaches;
pub(super) use reader::{ReadFrom, Reader};
