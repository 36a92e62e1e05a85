//! The decisions about a `ClusterAuthority`. Nothing here does I/O or reads a clock, though a new CA
//! gets a random key.
//!
//! `planner` puts them in order. `participants` sums the reports up, and `ca` asks core's planner.
//! `issuer` and `reissue` are the two parts of working with cert-manager.

mod ca;
mod issuer;
mod participants;
mod planner;
mod reissue;
mod status;
#[cfg(test)]
mod tests;

pub(super) use planner::{Plan, Selection, plan};
pub(super) use status::after_failure;
