//! The input of the planner.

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
    /// The stored state. It is `None` before the first CA is made, and after the state is lost.
    pub state: Option<State>,
    pub bundles: Vec<Bundle>,
    pub leaves: Vec<Leaf>,
    pub consumers: Vec<Consumer>,
    pub requests: Requests,
    /// The soak that the last plan returned. It is not stored, so a restart begins the soak again.
    pub soak: Option<Soak>,
    /// Whether the consumers must be observed again before a phase may end.
    pub needs_fresh_evidence: bool,
    /// Whether another clock confirms the time. A CA that is not valid yet was then made under a
    /// wrong clock, and is replaced. Otherwise this clock may be the wrong one.
    pub is_clock_confirmed: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Timestamp,
    /// The time since any fixed moment. Soaks run on this, so that a clock jump cannot shorten one.
    pub monotonic: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// The lifetime of each CA.
    pub lifetime: Duration,
    pub soak: Duration,
    pub unverified: UnverifiedPolicy,
}

impl Policy {
    /// A rotation runs in the last third of a CA's life, which must fit two soaks and one more to
    /// spare.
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
    /// The CAs that the bundle holds. The list is empty if the bundle is missing or damaged.
    pub holds: Vec<Authority>,
}

#[derive(Clone, Debug)]
pub struct Leaf {
    pub name: String,
    pub lifetime: Duration,
    /// `None` if the leaf is missing, damaged or without its key.
    pub stored: Option<StoredLeaf>,
}

#[derive(Clone, Copy, Debug)]
pub struct StoredLeaf {
    pub id: Fingerprint,
    /// The CA that signed the leaf. `None` if that CA is neither in the state nor in the leaf's own
    /// bundle.
    pub issuer: Option<Fingerprint>,
    pub validity: Validity,
    /// Whether the leaf has the names and usages that are wanted now.
    pub as_specified: bool,
}
