//! Reads all that one `ServiceCertificate` depends on.

mod caches;
mod reader;

pub(crate) use caches::CertificateCaches;
pub(super) use reader::Reader;
