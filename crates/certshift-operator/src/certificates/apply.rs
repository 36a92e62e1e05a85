//! The writes for a `ServiceCertificate`. Each is conditional on what was read.

mod injector;
mod refresh_pods;
mod secret;

pub(super) use injector::Injector;
pub(super) use refresh_pods::refresh_pods;
pub(super) use secret::write_secret;
