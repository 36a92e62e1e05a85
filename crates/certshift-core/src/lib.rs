//! The logic that needs no file, socket or clock: reading, verifying and issuing X.509, and
//! planning a rotation.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

mod asn1;
mod certificate;
mod crl;
pub mod duration;
#[cfg(feature = "rotation")]
pub mod gate;
mod identity;
#[cfg(feature = "issue")]
pub mod issue;
mod key;
mod key_algorithm;
mod maintenance_window;
pub mod path;
#[cfg(feature = "serde")]
mod pem_serde;
mod problem;
mod public_key;
pub mod read;
#[cfg(feature = "serde")]
pub mod record;
mod report_once;
mod revocation;
#[cfg(feature = "rotation")]
pub mod rotation;
#[cfg(feature = "rotation")]
pub mod sealing;
mod signature;
#[cfg(feature = "serde")]
mod summary;
pub mod text;
mod trust;
mod validity;

pub use certificate::{AltName, Certificate, Defect, Fingerprint, Name, NameId, Usage};
pub use crl::{Crl, NewestCrls};
pub use identity::{Identity, mismatch};
pub use key::PrivateKey;
pub use key_algorithm::KeyAlgorithm;
pub use maintenance_window::MaintenanceWindow;
pub use problem::{Code, Problem, Severity};
pub use public_key::PublicKey;
#[cfg(feature = "serde")]
pub use public_key::token_key_id;
pub use report_once::ReportOnce;
pub use revocation::{CrlStatus, MAX_NAMESAKES, Revocations};
pub use signature::{Signature, provider};
#[cfg(feature = "serde")]
pub use summary::{CertificateSummary, rfc3339};
pub use trust::Trust;
pub use validity::{DateFault, Validity};
