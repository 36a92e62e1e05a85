//! Turns what was observed into hops, problems and the failurePolicy advice.
//!
//! Nothing here does I/O or reads the clock. `hops` calls the other modules in the report's order.

mod aggregated_api;
mod backend;
mod certificate;
mod configuration;
mod connection;
mod counters;
mod failure_policy;
mod field_conflict;
mod finding;
mod fix;
mod grouping;
mod hops;
mod linkerd;
mod live_call;
mod mesh;
mod network_policy;
mod outcome;
mod recorder;
mod reply;
mod service;
mod symptom;

pub(crate) use grouping::group_by_cause;
pub(crate) use hops::diagnose;
