//! What the planner is told.

use std::time::Duration;

use jiff::Timestamp;

use super::{Authority, Requests, State};
use crate::gate::{self, UnverifiedPolicy};
use crate::{Fingerprint, Validity, duration};

/// A process that uses a leaf, a bundle or both. CAs are known by their fingerprints.
pub type Consumer = gate::Consumer<Fingerprint>;
pub type Soak = gate::Soak<Fingerprint>;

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
    /// The time since any fixed moment. Soaks run on this, so that a clock jump cannot shorten one.
    pub monotonic: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// How long each CA lasts.
    pub lifetime: Duration,
    pub soak: Duration,
    pub unverified: UnverifiedPolicy,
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
