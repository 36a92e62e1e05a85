//! `certshift cluster` and `node extend`, under load.

#[cfg(feature = "full")]
mod abort;
mod agents;
#[cfg(feature = "full")]
mod extension;
mod load;
mod old_credentials;
mod one_node;
#[cfg(feature = "full")]
mod skipped_node;
#[cfg(feature = "full")]
mod three_nodes;

/// For the scenarios that repeat the restarts which others have tried with the kubelet's back-off.
#[cfg(feature = "full")]
const NO_BACK_OFF: (&str, &str) = ("KUBELAB_BACK_OFF", "0");
