//! Checks, renews and rolls back the certificates of one kubeadm node, with no Kubernetes client.
//!
//! `observe` reads the node, `plan` decides what to change, and `apply` changes it. The commands
//! [`check()`], [`renew()`] and [`rollback()`] are built on those three.
//!
//! There is no journal. A renewal keeps the key, so each file changes by one rename, and a restart
//! is pending for as long as a process holds an older file than the one on disk. Any run therefore
//! finishes the work of one that was killed.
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
mod renew;
mod rollback;
mod root;

pub use crate::apply::options::ApplyOptions;
pub use crate::apply::report::ChangeReport;
pub use crate::check::check;
pub use crate::check::report::{CertificateRow, CheckReport, RenewedBy};
pub use crate::names::{CertificateName, Component};
pub use crate::node::KubeadmNode;
pub use crate::observe::backup::Backup;
pub use crate::plan::renewal::{RenewalPolicy, RenewalScope};
pub use crate::renew::renew;
pub use crate::rollback::{list_backups, rollback};
pub use crate::root::NodeRoot;
