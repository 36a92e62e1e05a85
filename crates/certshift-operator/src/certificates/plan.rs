//! The decisions about a `ServiceCertificate`. Nothing here does I/O or reads a clock, though a new
//! certificate gets a random key.
//!
//! `planner` puts them in order. `own_ca`, `member` and `external` are the policies on the gate, and
//! `issuance` is what the first two share.

mod adoption_losses;
mod bundles;
mod claims;
mod external;
mod immutable;
mod inputs;
mod issuance;
mod leaf_problems;
mod member;
mod member_names;
mod member_report;
mod member_store;
mod own_ca;
mod ownership;
mod planner;
mod ports;
mod schedule;
mod secret_update;
mod status;

pub(super) use planner::{Plan, plan};
pub(super) use status::after_read_failure;
