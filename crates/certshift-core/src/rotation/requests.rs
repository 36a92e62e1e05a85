//! What `certshift rotate` asks for.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Fingerprint;
use crate::gate::Phase;
use crate::record::Record;

/// Certificates that someone asked to have replaced. A request names the old certificates, so it
/// takes effect once, however often it is read.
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

/// What `certshift rotate` replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RotateScope {
    Leaves,
    Authority,
    Compromised,
}

impl RotateScope {
    /// Builds the request. `authorities` are oldest first. A CA rotation that is under way is
    /// followed, not started again.
    pub fn request(
        self,
        phase: Phase,
        authorities: &[Fingerprint],
        leaves: impl IntoIterator<Item = Fingerprint>,
    ) -> Requests {
        let mut request = Requests::default();
        match self {
            Self::Leaves => request.leaves.extend(leaves),
            Self::Authority if phase == Phase::Steady => request.authorities.extend(authorities),
            Self::Authority => request.authorities.extend(authorities.iter().rev().skip(1)),
            Self::Compromised => request.compromised.extend(authorities),
        }
        request
    }
}
