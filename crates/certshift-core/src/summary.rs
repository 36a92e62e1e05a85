//! The form in which JSON reports show a certificate.

use crate::{Certificate, Fingerprint, Validity};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The fields that identify a certificate, and its dates.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CertificateSummary {
    pub source: String,
    pub subject: String,
    pub issuer: String,
    pub serial: String,
    pub sha256: Fingerprint,
    #[serde(serialize_with = "rfc3339")]
    pub not_before: Timestamp,
    #[serde(serialize_with = "rfc3339")]
    pub not_after: Timestamp,
}

impl CertificateSummary {
    pub fn new(source: impl Into<String>, certificate: &Certificate) -> Self {
        Self {
            source: source.into(),
            subject: certificate.subject().to_string(),
            issuer: certificate.issuer().to_string(),
            serial: certificate.serial(),
            sha256: certificate.fingerprint(),
            not_before: certificate.validity().not_before,
            not_after: certificate.validity().not_after,
        }
    }

    pub fn validity(&self) -> Validity {
        Validity { not_before: self.not_before, not_after: self.not_after }
    }
}

/// Serializes whole seconds. RFC 5280's "no expiry" date lies just past what `Timestamp` holds, so
/// the largest `Timestamp` is written as that date.
pub fn rfc3339<S: serde::Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    if time.as_second() == Timestamp::MAX.as_second() {
        return serializer.serialize_str("9999-12-31T23:59:59Z");
    }
    serializer.collect_str(&format_args!("{time:.0}"))
}
