//! The one path verifier: finds the best path from a certificate to a CA, and says what a client
//! would refuse in it.
//!
//! A *path* is a certificate followed by its issuers. An *anchor* is a certificate that is trusted
//! as it is. A *root* is a certificate that signed itself, trusted or not.
//!
//! It follows RFC 5280 as OpenSSL applies it to TLS, so policies and revocation are not evaluated.
//! rustls-webpki cannot do this job: it ignores key usage and a root's path length, refuses
//! directory-name constraints, and returns no path when it fails. The other verifier crates are
//! prereleases, bring a second crypto library, or compare names byte by byte.

mod fault;
mod found;
mod index;
mod name_constraints;
mod rules;
mod verifier;

pub use self::fault::{PathFault, PathFaultKind};
pub use self::found::{Path, PathEnd};
pub use self::index::{IssuerIndex, MAX_CANDIDATES};
pub use self::verifier::{MAX_ISSUERS, PathVerifier};
