//! Where a rotation stands.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Certificate, Fingerprint, Validity};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// One CA signs and is trusted.
    Steady,
    /// The new CA joins every bundle, while the old one still signs.
    Trusting,
    /// Every leaf is reissued from the new CA.
    Switching,
    /// The old CA leaves every bundle.
    Retiring,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// What the planner needs to know of a CA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Authority {
    pub id: Fingerprint,
    pub validity: Validity,
    pub has_key: bool,
}

impl Authority {
    pub fn of(certificate: &Certificate, has_key: bool) -> Self {
        Self { id: certificate.fingerprint(), validity: certificate.validity(), has_key }
    }

    pub(super) fn can_sign(&self, now: Timestamp) -> bool {
        self.has_key && self.validity.contains(now)
    }

    pub(super) fn without_key(self) -> Self {
        Self { has_key: false, ..self }
    }
}

/// What is stored beside the CA keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub phase: Phase,
    pub newest: Authority,
    /// The CAs on their way out, oldest first. Only one that everybody trusts keeps its key.
    pub previous: Vec<Authority>,
}

impl State {
    /// The CAs that every bundle should hold, oldest first.
    pub fn trusted(&self) -> impl Iterator<Item = &Authority> {
        let overlap = matches!(self.phase, Phase::Trusting | Phase::Switching);
        self.previous.iter().filter(move |_| overlap).chain([&self.newest])
    }

    pub fn trusted_ids(&self) -> BTreeSet<Fingerprint> {
        self.trusted().map(|authority| authority.id).collect()
    }

    /// The CA that leaves come from now. While trusting there may be none.
    pub fn signer(&self, now: Timestamp) -> Option<&Authority> {
        match self.phase {
            Phase::Trusting => self.previous.iter().rfind(|authority| authority.can_sign(now)),
            _ => Some(&self.newest).filter(|authority| authority.can_sign(now)),
        }
    }
}
