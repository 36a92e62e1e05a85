//! Lets only one run at a time change a node.

use std::path::Path;

use certshift_core::{Code, Problem};
use certshift_runtime::FolderLock;

use super::options::ApplyOptions;
use crate::node::{KUBERNETES_DIR, KubeadmNode};

/// Takes no lock for a dry run, which changes nothing, or for a tree with no `/etc/kubernetes`,
/// which the inventory then reports.
pub(crate) fn lock_node(
    node: &KubeadmNode,
    options: ApplyOptions<'_>,
) -> Result<Option<FolderLock>, Problem> {
    let folder = node.root.resolve(Path::new(KUBERNETES_DIR));
    if options.dry_run || !folder.is_dir() {
        return Ok(None);
    }
    match FolderLock::acquire(&folder)? {
        Some(lock) => Ok(Some(lock)),
        None => Err(Problem::new(
            Code::AlreadyRunning,
            folder.display(),
            "is being changed by another certshift",
            "wait until that one ends",
        )),
    }
}
