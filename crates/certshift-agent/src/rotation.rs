//! `certshift cluster`: extends or replaces the cluster's own CAs and its service-account key.
//!
//! An administrator writes a **request** into the ConfigMap `certshift-rotation`. The
//! **coordinator**, which is the agent that holds a Lease, admits it and signs a state. Each agent
//! is a **participant**: it carries out the state's step on its node, and **reports** on its Node.
//! When nothing holds the step, the coordinator signs the next.
//!
//! `policy` decides, and does no I/O. `admin` is what the commands run.

pub(crate) mod admin;
mod certificate_request;
mod coordinator;
mod members;
pub(crate) mod metrics;
pub(crate) mod participant;
pub(crate) mod policy;
pub(crate) mod records;
mod reporter;
mod state_object;
mod step_runner;
