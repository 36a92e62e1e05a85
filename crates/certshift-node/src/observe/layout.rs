//! Discovers which certificates and static Pods the node has, and where.

use std::path::{Path, PathBuf};

use certshift_core::{Code, Problem};

use super::arguments::Arguments;
use super::certificate_file::{AuthorityFiles, CertificateFile};
use super::container::{self, Container};
use super::control_plane::ControlPlane;
use super::manifest::{self, StaticPods};
use super::{host_etcd, kubelet, kubelet_flags, scheduler_config};
use crate::names::{CertificateName, Component};
use crate::node::{KUBERNETES_DIR, KubeadmNode};
use crate::root::NodeRoot;

/// What the node's configuration says that it should have. No certificate has been read yet.
pub(crate) struct Layout {
    pub(crate) manifests_dir: PathBuf,
    pub(crate) containers: Vec<Container>,
    pub(crate) kubelet: Arguments,
    pub(crate) authorities: Vec<AuthorityFiles>,
    /// One file may serve several purposes. It is listed once, under the first of its names.
    pub(crate) files: Vec<CertificateFile>,
    /// Every purpose, with its file.
    pub(crate) uses: Vec<CertificateFile>,
    /// What is wrong with the manifests and with the components' configuration files.
    pub(crate) problems: Vec<Problem>,
}

impl Layout {
    pub(crate) fn discover(node: &KubeadmNode) -> Result<Self, Problem> {
        let root = &node.root;
        let folder = root.resolve(Path::new(KUBERNETES_DIR));
        std::fs::read_dir(&folder).map_err(|error| {
            certshift_files::io_problem(&folder, &error)
                .with_fix("run this as root on a kubeadm node, or give --root")
        })?;
        let (kubelet, kubelet_problems) = kubelet_flags::read(node);
        let manifests_dir = kubelet::manifests_dir(&kubelet);
        let StaticPods { containers, mut problems } = read_containers(root, &manifests_dir);
        problems.extend(kubelet_problems);

        let control_plane = ControlPlane::new(root, &containers);
        let authorities = control_plane.authorities(kubelet.flag("client-ca-file").map(Path::new));
        let uses: Vec<_> = control_plane
            .key_pairs()
            .chain(control_plane.kubeconfigs())
            .chain(kubelet::certificate_files(root, &kubelet))
            .collect();
        let mut files = Vec::<CertificateFile>::new();
        for file in &uses {
            if files.iter().all(|known| known.path != file.path) {
                files.push(file.clone());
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
        Ok(Self { manifests_dir, containers, kubelet, authorities, files, uses, problems })
    }

    pub(crate) fn container(&self, component: &Component) -> Option<&Container> {
        container::find(&self.containers, component)
    }

    /// Whether the node should have a certificate for this purpose.
    pub(crate) fn expects(&self, name: CertificateName) -> bool {
        self.uses.iter().any(|file| file.name == name)
    }

    pub(crate) fn is_worker(&self) -> bool {
        !self.expects(CertificateName::ApiServer)
    }

    /// Whether etcd is kubeadm's, and not on the host or on other machines.
    pub(crate) fn has_kubeadm_etcd(&self) -> bool {
        self.expects(CertificateName::EtcdServer)
            && self.container(&Component::Etcd).is_none_or(|etcd| etcd.pod.is_some())
    }
}

fn read_containers(root: &NodeRoot, manifests_dir: &Path) -> StaticPods {
    let StaticPods { mut containers, mut problems } = manifest::read_all(root, manifests_dir);
    if container::find(&containers, &Component::Etcd).is_none() {
        match host_etcd::read(root) {
            Ok(etcd) => containers.extend(etcd),
            Err(problem) => problems.push(problem),
        }
    }
    for scheduler in containers.iter_mut().filter(|it| it.component == Component::Scheduler) {
        problems.extend(scheduler_config::add_to_flags(root, scheduler).err());
    }
    StaticPods { containers, problems }
}
