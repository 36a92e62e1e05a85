//! The Kubernetes operator.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

pub mod certificates;
mod cluster_api;
pub mod on_change;
pub mod operator;
mod refresh;
mod workers;
