//! The result of a check.

use std::sync::Arc;

use certshift_core::{Code, Crl, Problem, rfc3339};
use certshift_runtime::listing::{ListedCertificate, Origin};
use jiff::Timestamp;
use serde::{Serialize, Serializer};

#[derive(Clone, Debug, Serialize)]
pub struct CheckReport {
    /// The certificates, with the soonest to expire first.
    pub certificates: Vec<ListedCertificate>,
    /// The revocation lists, with the soonest to be due first.
    pub crls: Vec<ListedCrl>,
    /// The problems, with errors before warnings.
    pub problems: Vec<Problem>,
    /// What was passed over without being a fault, each as a noun phrase.
    pub not_checked: Vec<String>,
    #[serde(serialize_with = "rfc3339")]
    pub checked_at: Timestamp,
}

impl CheckReport {
    /// Sorts the lists and removes what is repeated, such as an intermediate that a server sends
    /// with each of its two leaves.
    pub(crate) fn finish(&mut self) {
        self.certificates.sort_by_cached_key(|listed| {
            (
                listed.expires,
                listed.origin.to_string(),
                listed.certificate.is_ca(),
                listed.certificate.fingerprint(),
            )
        });
        self.certificates.dedup_by(|a, b| {
            a.certificate == b.certificate && a.origin == b.origin && a.status == b.status
        });
        self.crls.sort_by_cached_key(|listed| {
            (listed.crl.next_update().unwrap_or(Timestamp::MAX), listed.origin.to_string())
        });
        self.not_checked.sort();
        self.problems.sort_by(|a, b| {
            (a.severity, a.code, &a.source, &a.message)
                .cmp(&(b.severity, b.code, &b.source, &b.message))
        });
        self.problems.dedup();
    }
}

#[derive(Clone, Debug)]
pub struct ListedCrl {
    pub origin: Arc<Origin>,
    pub crl: Crl,
    /// The code of its problem.
    pub status: Option<Code>,
}

impl Serialize for ListedCrl {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Time(#[serde(serialize_with = "rfc3339")] Timestamp);
        #[derive(Serialize)]
        struct Json {
            source: String,
            issuer: String,
            number: Option<String>,
            this_update: Time,
            next_update: Option<Time>,
            status: &'static str,
        }
        let json = Json {
            source: self.origin.to_string(),
            issuer: self.crl.issuer().to_string(),
            number: self.crl.number(),
            this_update: Time(self.crl.this_update()),
            next_update: self.crl.next_update().map(Time),
            status: self.status.map_or("ok", Code::as_str),
        };
        json.serialize(serializer)
    }
}
