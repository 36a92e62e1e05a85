//! The phases of a rotation, in an order that keeps every signer in use trusted.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// One signer signs and is trusted.
    Steady,
    /// The new signer joins every bundle, while the old one still signs.
    Trusting,
    /// Everything is issued again by the new signer.
    Switching,
    /// The old signer leaves every bundle.
    Retiring,
}

impl Phase {
    #[must_use]
    pub fn next(self) -> Self {
        match self {
            Self::Trusting => Self::Switching,
            Self::Switching => Self::Retiring,
            Self::Retiring | Self::Steady => Self::Steady,
        }
    }

    /// Whether bundles must hold the previous signers beside the newest.
    pub fn trusts_previous(self) -> bool {
        matches!(self, Self::Trusting | Self::Switching)
    }

    /// A soak protects consumers that lag from the next phase. After `Retiring` nothing is removed.
    pub(super) fn needs_soak(self) -> bool {
        self.trusts_previous()
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The phase of one rotation, with the signers that it concerns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stage<Id> {
    pub phase: Phase,
    pub newest: Id,
    /// The signers that are being replaced.
    pub previous: Vec<Id>,
}
