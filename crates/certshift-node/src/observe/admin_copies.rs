//! Finds the kubeconfigs in home folders. People copy admin.conf there, and no renewal reaches them.

use std::path::{Path, PathBuf};

use certshift_core::Certificate;

use super::certificate_file::CertificateFile;
use super::credential::Credential;
use crate::names::CertificateName;
use crate::root::NodeRoot;

pub(crate) struct HomeKubeconfig {
    /// The path, for messages.
    pub(crate) source: String,
    pub(crate) leaf: Certificate,
}

pub(super) fn read_all(root: &NodeRoot) -> Vec<HomeKubeconfig> {
    let mut homes = root.list(Path::new("/home"));
    homes.push("/root".into());
    if root.is_system_root() {
        homes.extend(std::env::var_os("HOME").map(PathBuf::from));
    }
    homes.sort();
    homes.dedup();
    let read = |home: &PathBuf| {
        let file =
            CertificateFile::kubeconfig(CertificateName::AdminConf, home.join(".kube/config"));
        let leaf = Credential::read(root, &file).ok()?.leaf().clone();
        Some(HomeKubeconfig { source: root.display(&file.path), leaf })
    };
    homes.iter().filter_map(read).collect()
}
