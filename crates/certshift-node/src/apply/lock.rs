//! Lets only one run at a time change a node.

use std::path::Path;

use certshift_core::{Code, Problem};
use certshift_runtime::FolderLock;

use crate::node::{KUBERNETES_DIR, KubeadmNode};

/// A run holds this from before it observes the node until it has carried out its plan.
pub struct NodeLock {
    _lock: Option<FolderLock>,
}

impl NodeLock {
    /// Takes no lock on a tree with no `/etc/kubernetes`, which an observation then reports.
    pub fn acquire(node: &KubeadmNode) -> Result<Self, Problem> {
        let folder = node.root.resolve(Path::new(KUBERNETES_DIR));
        if !folder.is_dir() {
            return Ok(Self { _lock: None });
        }
        let lock = FolderLock::acquire(&folder)?.ok_or_else(|| {
            let message = "is being changed by another certshift";
            Problem::new(
                Code::AlreadyRunning,
                folder.display(),
                message,
                "wait until that one ends",
            )
        })?;
        Ok(Self { _lock: Some(lock) })
    }
}
