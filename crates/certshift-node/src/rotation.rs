//! The state of a rotation or an extension of the cluster's own CAs and service-account key.
//!
//! A **signer** is one of the three CAs, or the key that signs service-account tokens. The
//! **state** is what all nodes agree on, and is signed with the cluster CA's key. It names a
//! **step**, from which each node derives what its files and processes must hold. A node's
//! **journal** has the last state that it accepted, and the keys.

pub(crate) mod journal;
pub(crate) mod key_ring;
pub(crate) mod roles;
pub(crate) mod signed;
pub(crate) mod signer;
pub(crate) mod state;
pub(crate) mod step;
#[cfg(test)]
mod tests;
