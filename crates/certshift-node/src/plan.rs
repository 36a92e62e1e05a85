//! Decides what to change.

pub(crate) mod preflight;
pub(crate) mod renewal;
pub(crate) mod restarts;
