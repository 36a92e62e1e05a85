//! Decides whether a node follows the state in the ConfigMap.
//!
//! A node that finds no state to follow goes on with the one in its journal. So damage to the
//! ConfigMap can stop a rotation, but can never move it on.

use certshift_core::{Certificate, Problem};
use certshift_node::{Rotation, Signed};

pub(crate) enum Published {
    Missing,
    Damaged(Problem),
    /// A later release has written it.
    Newer(Problem),
    State(Box<Signed<Rotation>>),
}

impl Published {
    /// The state, with its signature not verified.
    pub(crate) fn content(&self) -> Option<&Rotation> {
        match self {
            Self::State(state) => Some(state.content()),
            _ => None,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Following {
    /// There has been no rotation.
    Nothing,
    Accept(Box<Signed<Rotation>>),
    /// The journal has a later state, which a control-plane node writes back.
    Restore,
    Unreadable(Problem),
    Unsigned,
}

/// `own` is the state in the journal, and `cas` are the cluster CAs that the node trusts now.
pub(crate) fn decide(
    published: Published,
    own: Option<&Signed<Rotation>>,
    cas: &[Certificate],
) -> Following {
    let own_counter = own.filter(|own| own.is_signed_by(cas)).map(|own| own.content().counter);
    match published {
        Published::Newer(problem) => Following::Unreadable(problem),
        Published::Missing | Published::Damaged(_) if own_counter.is_some() => Following::Restore,
        Published::Missing => Following::Nothing,
        Published::Damaged(problem) => Following::Unreadable(problem),
        Published::State(state) if own_counter > Some(state.content().counter) => {
            Following::Restore
        }
        Published::State(state) if state.is_signed_by(cas) => Following::Accept(state),
        // It may be right, and this node may have missed a whole rotation. So it is not replaced.
        Published::State(_) => Following::Unsigned,
    }
}
