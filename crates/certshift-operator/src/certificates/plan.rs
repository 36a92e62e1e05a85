//! The decisions about a `ServiceCertificate`. Nothing here does I/O or reads a clock, though a new leaf gets a random key.

pub(super) mod adoption;
pub(super) mod claims;
pub(super) mod external;
pub(super) mod own_ca;
pub(super) mod status;
