//! Reads what a rotation of the cluster's CAs needs to know about the node, beyond an inventory.

pub(crate) mod files;
pub(crate) mod kubelet_identity;
pub(crate) mod observation;
pub(crate) mod probes;
pub(crate) mod processes;
pub(crate) mod servers;
pub(crate) mod trust_probe;
pub(crate) mod volumes;
