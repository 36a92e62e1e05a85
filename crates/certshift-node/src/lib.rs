//! A kubeadm control-plane node: what it holds, renewing it in place, and restarting what must be.
//!
//! There is no journal. Each renewal keeps the key and so is one rename, and a restart is owed for
//! as long as a process holds another file than the one on disk. So any run finishes a killed one.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

mod apply;
mod change;
mod check;
mod observe;
mod plan;
mod rollback;
mod root;

use std::path::PathBuf;

pub use crate::change::{Changed, Conduct, Outcome};
pub use crate::check::files::{Listed, Report, check};
pub use crate::observe::backup::Backup;
pub use crate::plan::renewal::{Due, renew};
pub use crate::rollback::{backups, rollback};
pub use crate::root::Root;

/// The node to work on.
#[derive(Clone, Debug)]
pub struct Node {
    pub root: Root,
    /// Whether its processes and sockets are this machine's, and may be touched.
    pub is_live: bool,
    /// In place of `/var/lib/certshift/backups` below the root.
    pub backup_dir: Option<PathBuf>,
}

impl Node {
    pub fn administrators_kubeconfig(&self) -> PathBuf {
        self.root.real(&std::path::Path::new(observe::layout::KUBERNETES).join("admin.conf"))
    }
}
