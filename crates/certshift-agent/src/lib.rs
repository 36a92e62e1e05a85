//! `certshift node agent`: a daemon that renews a control-plane node's certificates when they are
//! due, one node at a time.
//!
//! The **lead time** is how long before its expiry a certificate is due. The **renewal lock** is a
//! Lease that lets one node renew at a time. A renewal that fails **halts** all agents, until a
//! person resumes them or an expiry is near.
//!
//! The agent also takes part in the rotations of the cluster's own CAs, on workers too: see `rotation`.
//!
//! `policy` decides, and does no I/O. The other modules observe for it, and act on what it returns.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

mod admin_endpoint;
mod connect;
mod daemon;
mod flags;
mod kubeadm_config;
mod lock;
mod manual_commands;
mod node_check;
mod node_condition;
mod node_list;
mod peers;
mod policy;
mod publisher;
mod reconciler;
mod renewer;
mod rotation;

pub use crate::daemon::run;
pub use crate::flags::AgentFlags;
pub use crate::kubeadm_config::cluster_lifetime;
pub use crate::manual_commands::{ManualRun, resume};
pub use crate::node_list::{NodeReport, list_nodes};
pub use crate::policy::manual::Takeover;
pub use crate::rotation::admin::cluster::ClusterView;
pub use crate::rotation::admin::status::{ClusterStatus, NodeProgress, NodeState};
pub use crate::rotation::admin::submit::{Proposal, follow};
pub use crate::rotation::policy::member::Role;
pub use crate::rotation::policy::preview::Preview;
pub use crate::rotation::records::{Action, Order};
