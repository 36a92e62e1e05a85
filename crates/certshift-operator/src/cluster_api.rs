//! Makes Cluster API measure a Machine's certificates again once the agent has renewed them in place.
//! Otherwise Cluster API keeps the old expiry date, and replaces the Machine for nothing.
//!
//! A workload cluster is not trusted: all that is taken from it is that something changed.

mod apply;
mod controller;
mod objects;
mod observe;
mod plan;
mod workload_cluster;

pub(crate) use controller::ClusterApiController;
