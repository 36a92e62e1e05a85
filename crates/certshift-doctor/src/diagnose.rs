//! Judges what was observed.

pub(crate) mod backend;
pub(crate) mod certificate;
pub(crate) mod configuration;
pub(crate) mod failure_policy;
pub(crate) mod hops;
pub(crate) mod live_call;
pub(crate) mod mesh;
pub(crate) mod network_policy;
