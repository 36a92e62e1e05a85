//! The decisions about a `ServiceCertificate`. Nothing here does I/O or reads a clock, though a new
//! certificate gets a random key.
//!
//! `planner` puts them in order. `own_ca` and `external` are the two policies on the gate, and all
//! else serves both.

mod advice;
mod bundles;
mod claims;
mod evidence;
mod external;
mod immutable;
mod inputs;
mod inquiry;
mod leaf_problems;
mod needs;
mod own_ca;
mod ownership;
mod planner;
mod pod_policy;
mod ports;
mod refresh;
mod schedule;
mod secret_update;
mod status;

pub(super) use inputs::PlanSettings;
pub(super) use planner::{Plan, plan};
pub(super) use status::after_read_failure;
