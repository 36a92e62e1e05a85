//! The decisions about a `ServiceCertificate`. Nothing here does I/O or reads a clock, though a new
//! certificate gets a random key.
//!
//! `planner` puts them in order. `own_ca` and `external` are the two policies on the gate, and all
//! else serves both.

mod bundles;
mod claims;
mod external;
mod immutable;
mod inputs;
mod leaf_problems;
mod own_ca;
mod ownership;
mod planner;
mod ports;
mod schedule;
mod secret_update;
mod status;

pub(super) use planner::{Plan, plan};
pub(super) use status::after_read_failure;
