//! Decides when a node renews. Everything here is a function of what was observed and the time.

pub(crate) mod cluster;
pub(crate) mod decision;
pub(crate) mod lease_silence;
pub(crate) mod manual;
#[cfg(test)]
mod simulation;
pub(crate) mod urgency;
