//! Decides what to write, what to restart and what to verify. Everything here is a function of an
//! observation, except that new keys, serial numbers and signatures are random.

pub(crate) mod expiry;
pub(crate) mod file_write;
pub(crate) mod lifetime;
pub(crate) mod policy;
pub(crate) mod preflight;
pub(crate) mod progress;
pub(crate) mod renewal;
pub(crate) mod repair_hint;
pub(crate) mod restarts;
pub(crate) mod restore;
pub(crate) mod rotation;
pub(crate) mod signer;
pub(crate) mod steps;
pub(crate) mod trust;
