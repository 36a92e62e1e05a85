//! Decides what one node does at one step of a rotation, and whether it has done it.
//!
//! A plan compares the node with the step, and does not depend on how the node came to be as it is.
//! So one function serves a node that follows along, one that was killed halfway or was switched
//! off, and one on which kubeadm has undone something.

pub(crate) mod dependants;
pub(crate) mod extension;
pub(crate) mod facts;
pub(crate) mod flags;
pub(crate) mod leaves;
pub(crate) mod new_signers;
pub(crate) mod planner;
mod restarts;
mod signing_keys;
mod trust;
