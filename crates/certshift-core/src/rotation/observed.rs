//! What the planner is told.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Authority, Soak, State};
use crate::record::Record;
use crate::{Fingerprint, Validity, duration};

#[derive(Clone, Debug)]
pub struct Observed {
    pub policy: Policy,
    /// `None` before the first CA is made, or after it is lost.
    pub state: Option<State>,
    pub bundles: Vec<Bundle>,
    pub leaves: Vec<Leaf>,
    pub consumers: Vec<Consumer>,
    pub requests: Requests,
    /// What the last plan returned. It is not stored, so a restart begins the soak again.
    pub soak: Option<Soak>,
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Timestamp,
    /// Since any fixed moment. Soaks run on this, so that a clock jump cannot shorten one.
    pub monotonic: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// Of each CA.
    pub lifetime: Duration,
    pub soak: Duration,
    pub unverified: Unverified,
}

impl Policy {
    /// A rotation has the last third of a CA's life, which must hold two soaks and one to spare.
    pub fn check(&self) -> Result<(), String> {
        if self.lifetime >= self.soak * 9 {
            return Ok(());
        }
        let (lifetime, soak) = (duration::format(self.lifetime), duration::format(self.soak));
        Err(format!(
            "a CA must live at least nine soaks, but lifetime is {lifetime} and soak is {soak}"
        ))
    }
}

/// What a consumer that cannot be verified does to a rotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unverified {
    /// It is taken to have caught up after a soak.
    Soak,
    Hold,
}

/// A place where trust is published.
#[derive(Clone, Debug)]
pub struct Bundle {
    pub name: String,
    /// The CAs that it reads back with; none if it is missing or damaged.
    pub holds: Vec<Authority>,
}

#[derive(Clone, Debug)]
pub struct Leaf {
    pub name: String,
    pub lifetime: Duration,
    /// `None` if it is missing, damaged or without its key.
    pub stored: Option<StoredLeaf>,
}

#[derive(Clone, Copy, Debug)]
pub struct StoredLeaf {
    pub id: Fingerprint,
    /// `None` if no CA of the state or of its own bundle signed it.
    pub issuer: Option<Fingerprint>,
    pub validity: Validity,
    /// Whether it has the names and usages that are wanted now.
    pub as_specified: bool,
}

/// A process that uses a leaf, a bundle or both.
#[derive(Clone, Debug)]
pub struct Consumer {
    pub name: String,
    /// The CA of the leaf that it uses; `Is(None)` for a CA that is not known.
    pub issuer: Seen<Option<Fingerprint>>,
    /// The CAs that it has loaded.
    pub trust: Seen<BTreeSet<Fingerprint>>,
}

/// What could be learned about one side of a consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seen<T> {
    Is(T),
    /// The look failed, for this reason.
    Failed(String),
    /// There is no way to look; the text says what would make one.
    Unknown(String),
    /// The consumer does not have this side.
    Unused,
}

/// Certificates that someone asked to have replaced. A request names what should go, so it is
/// met once however often it is read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requests {
    pub leaves: BTreeSet<Fingerprint>,
    pub authorities: BTreeSet<Fingerprint>,
    pub compromised: BTreeSet<Fingerprint>,
}

impl Record for Requests {
    const VERSION: u32 = 1;
}

impl Requests {
    pub fn merge(&mut self, other: &Self) {
        self.leaves.extend(&other.leaves);
        self.authorities.extend(&other.authorities);
        self.compromised.extend(&other.compromised);
    }
}
