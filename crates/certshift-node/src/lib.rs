//! Checks, renews and rolls back the certificates of one kubeadm node, with no Kubernetes client.
//!
//! [`Observation::of`] reads the node. [`check()`], [`plan_renewal`] and [`Rollback::plan`] are
//! functions of what was read. [`apply()`] carries out a [`Plan`], and [`preview`] prints it.
//!
//! There is no journal. The files work after each rename, and a restart is owed for as long as a
//! process holds an older file than the one on disk. Any run therefore finishes the work of one that
//! was killed.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

mod apply;
mod change;
mod check;
mod names;
mod node;
mod observe;
mod plan;
mod problems;
mod rollback;
mod root;
mod rotation;
#[cfg(test)]
mod simulation;

pub use crate::apply::lock::NodeLock;
pub use crate::apply::options::{ApplyOptions, Permit};
pub use crate::apply::report::ChangeReport;
pub use crate::change::{apply, apply_steps, preview};
pub use crate::check::check;
pub use crate::check::report::{CertificateRow, CheckReport, RenewedBy};
pub use crate::names::{CertificateName, Component};
pub use crate::node::KubeadmNode;
pub use crate::observe::backup::Backup;
pub use crate::observe::kubeadm_config::configured_lifetime;
pub use crate::observe::observation::Observation;
pub use crate::observe::rotation::kubelet_identity::KubeletIdentity;
pub use crate::observe::rotation::observation::RotationObservation;
pub use crate::observe::rotation::trust_probe::TrustProbe;
pub use crate::plan::expiry::Deadline;
pub use crate::plan::policy::{KeyPolicy, Lifetime, RenewalPolicy, RenewalScope};
pub use crate::plan::renewal::{plan_renewal, shortest_lead_time};
pub use crate::plan::rotation::extension::NodeExtension;
pub use crate::plan::rotation::facts::{NodeFacts, SignerFacts};
pub use crate::plan::rotation::flags::wanted_flags;
pub use crate::plan::rotation::new_signers::make_signers;
pub use crate::plan::rotation::planner::{RotationPlan, plan_repairs, plan_step};
pub use crate::plan::steps::Flag;
pub use crate::plan::steps::{Plan, Work};
pub use crate::rollback::{Rollback, list_backups};
pub use crate::root::NodeRoot;
pub use crate::rotation::journal::{Assignment, Journal};
pub use crate::rotation::key_ring::KeyRing;
pub use crate::rotation::roles::{Removal, Roles};
pub use crate::rotation::signed::{Signable, Signed};
pub use crate::rotation::signer::Signer;
pub use crate::rotation::state::{Change, DEFAULT_CA_LIFETIME, Purpose, Rotation};
pub use crate::rotation::step::{ClusterPhase, Position, Step};
