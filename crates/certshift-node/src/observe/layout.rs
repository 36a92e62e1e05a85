//! Discovers which certificates and static Pods the node has, and where.

use std::path::{Path, PathBuf};

use certshift_core::{Code, Problem};

use super::certificate_file::{AuthorityFiles, CertificateFile};
use super::control_plane::ControlPlane;
use super::kubelet::{self, KubeletConfig};
use super::manifest::{self, Container, StaticPods};
use crate::names::Component;
use crate::node::KUBERNETES_DIR;
use crate::root::NodeRoot;

/// What the node's configuration says that it should have. No certificate has been read yet.
pub(crate) struct Layout {
    pub(crate) manifests_dir: PathBuf,
    pub(crate) containers: Vec<Container>,
    pub(crate) kubelet: KubeletConfig,
    pub(crate) authorities: Vec<AuthorityFiles>,
    pub(crate) files: Vec<CertificateFile>,
    /// What is wrong with the manifests and with the kubelet's configuration.
    pub(crate) problems: Vec<Problem>,
}

impl Layout {
    pub(crate) fn discover(root: &NodeRoot) -> Result<Self, Problem> {
        let folder = root.resolve(Path::new(KUBERNETES_DIR));
        std::fs::read_dir(&folder).map_err(|error| {
            certshift_files::io_problem(&folder, &error)
                .with_fix("run this as root on a kubeadm node, or give --root")
        })?;
        let (kubelet, kubelet_problem) = match KubeletConfig::read(root) {
            Ok(config) => (config, None),
            Err(problem) => (KubeletConfig::default(), Some(problem.warning())),
        };
        let manifests_dir = kubelet.manifests_dir();
        let StaticPods { containers, mut problems } = manifest::read_all(root, &manifests_dir);
        problems.extend(kubelet_problem);

        let control_plane = ControlPlane::new(root, &containers);
        let authorities = control_plane.authorities();
        let mut files = Vec::<CertificateFile>::new();
        let candidates = control_plane
            .key_pairs()
            .chain(control_plane.kubeconfigs())
            .chain(kubelet::certificate_files(root, &kubelet));
        for file in candidates {
            // One file may serve two purposes, and must be renewed only once.
            if files.iter().all(|known| known.path != file.path) {
                files.push(file);
            }
        }
        if files.is_empty() {
            return Err(Problem::new(
                Code::Unreadable,
                folder.display(),
                "holds no certificate of a kubeadm node",
                "run this on a node, or give --root",
            ));
        }
        Ok(Self { manifests_dir, containers, kubelet, authorities, files, problems })
    }

    pub(crate) fn container(&self, component: &Component) -> Option<&Container> {
        manifest::find(&self.containers, component)
    }
}
