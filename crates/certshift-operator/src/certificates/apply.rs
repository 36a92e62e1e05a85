//! The writes for a `ServiceCertificate`. Each is conditional on what was read.

mod injector;
mod pods;
mod secret;

pub(super) use injector::Injector;
pub(super) use pods::refresh_pods;
pub(super) use secret::write_secret;
