//! Reads from the cluster and calls the webhooks.

pub(crate) mod metrics;
pub(crate) mod port_forward;
pub(crate) mod review;
pub(crate) mod route;
pub(crate) mod sample_finder;
