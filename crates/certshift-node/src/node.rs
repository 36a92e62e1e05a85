//! The node that a command works on.

use std::path::{Path, PathBuf};

use crate::names::CertificateName;
use crate::root::NodeRoot;

pub(crate) const KUBERNETES_DIR: &str = "/etc/kubernetes";

/// Where a node's files are, and whether its processes are within reach.
#[derive(Clone, Debug)]
pub struct KubeadmNode {
    pub root: NodeRoot,
    /// Whether the node's processes and sockets are this machine's, and may be touched.
    pub is_live: bool,
    /// Replaces the default, which is `/var/lib/certshift/backups` below the root.
    pub backup_dir: Option<PathBuf>,
}

impl KubeadmNode {
    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.root.resolve(&Path::new(KUBERNETES_DIR).join(CertificateName::AdminConf.as_str()))
    }
}
