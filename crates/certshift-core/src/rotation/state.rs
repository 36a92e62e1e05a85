//! The phase and the CAs of a rotation, as the planner sees them.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::gate::{Phase, Stage};
use crate::{Certificate, Fingerprint, Validity};

/// What the planner needs to know of a CA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Authority {
    pub id: Fingerprint,
    pub validity: Validity,
    pub has_key: bool,
}

impl Authority {
    /// A CA of which only the certificate is known.
    pub fn of(certificate: &Certificate) -> Self {
        Self { id: certificate.fingerprint(), validity: certificate.validity(), has_key: false }
    }

    pub(super) fn can_sign(&self, now: Timestamp) -> bool {
        self.has_key && self.validity.contains(now)
    }

    pub(super) fn without_key(self) -> Self {
        Self { has_key: false, ..self }
    }
}

/// The phase and the CAs, without their certificates and keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub phase: Phase,
    pub newest: Authority,
    /// The CAs that are being replaced, oldest first. Only a CA that every consumer trusts keeps
    /// its key.
    pub previous: Vec<Authority>,
}

impl State {
    /// The CAs that every bundle should hold, oldest first.
    pub fn trusted(&self) -> impl Iterator<Item = &Authority> {
        let overlap = self.phase.trusts_previous();
        self.previous.iter().filter(move |_| overlap).chain([&self.newest])
    }

    pub fn trusted_ids(&self) -> BTreeSet<Fingerprint> {
        self.trusted().map(|authority| authority.id).collect()
    }

    pub fn stage(&self) -> Stage<Fingerprint> {
        let previous = self.previous.iter().map(|authority| authority.id).collect();
        Stage { phase: self.phase, newest: self.newest.id, previous }
    }

    /// The CA that signs leaves now. In `Trusting` there may be none.
    pub fn signer(&self, now: Timestamp) -> Option<&Authority> {
        match self.phase {
            Phase::Trusting => self.previous.iter().rfind(|authority| authority.can_sign(now)),
            _ => Some(&self.newest).filter(|authority| authority.can_sign(now)),
        }
    }
}
