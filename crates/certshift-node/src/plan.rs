//! Decides what is due, what to write, and which restarts are pending.
//!
//! Nothing here changes the node, but these functions are not pure: they read keys, backups and
//! the times of files. A dry run and a real run share the planned writes. Each of them works out
//! its restarts for itself, from the rules in `restarts`.

pub(crate) mod change;
pub(crate) mod expiry;
pub(crate) mod preflight;
pub(crate) mod renewal;
pub(crate) mod repair_hint;
pub(crate) mod restarts;
pub(crate) mod restore;
pub(crate) mod signer;
