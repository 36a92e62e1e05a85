//! The CAs that have left the bundles. They are remembered, because a program may go on trusting one.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Certificate;
use crate::read::Contents;

/// Past this many, the oldest is forgotten, and a compromised one last.
const MAX_RETIRED: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "RetiredRecord", into = "RetiredRecord")]
pub struct RetiredCa {
    pub certificate: Certificate,
    pub was_compromised: bool,
}

impl RetiredCa {
    pub fn routine(certificate: Certificate) -> Self {
        Self { certificate, was_compromised: false }
    }

    /// The list that follows `known`, oldest first. It has no CA that has expired, and none of
    /// `trusted`, which may have been adopted again.
    pub fn list_after(
        known: &[Self],
        leaving: impl IntoIterator<Item = Self>,
        trusted: &[Certificate],
        now: Timestamp,
    ) -> Vec<Self> {
        let mut list = known.to_vec();
        for ca in leaving {
            match list.iter_mut().find(|known| known.certificate == ca.certificate) {
                Some(known) => known.was_compromised |= ca.was_compromised,
                None => list.push(ca),
            }
        }
        list.retain(|ca| {
            !ca.certificate.validity().is_expired(now) && !trusted.contains(&ca.certificate)
        });
        while list.len() > MAX_RETIRED {
            list.remove(list.iter().position(|ca| !ca.was_compromised).unwrap_or(0));
        }
        list
    }
}

#[derive(Serialize, Deserialize)]
struct RetiredRecord {
    certificate: String,
    compromised: bool,
}

impl From<RetiredCa> for RetiredRecord {
    fn from(ca: RetiredCa) -> Self {
        Self { certificate: ca.certificate.to_pem(), compromised: ca.was_compromised }
    }
}

impl TryFrom<RetiredRecord> for RetiredCa {
    type Error = &'static str;

    fn try_from(record: RetiredRecord) -> Result<Self, Self::Error> {
        let contents = Contents::parse("", record.certificate.as_bytes(), None);
        let certificate = contents.unwrap_or_default().certificates.pop().ok_or("unreadable")?;
        Ok(Self { certificate, was_compromised: record.compromised })
    }
}
