//! Reads every PEM file that a component's flags name.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use certshift_core::read::Contents;
use certshift_core::{Certificate, Problem};
use jiff::Timestamp;

use super::layout::Layout;
use crate::names::Component;
use crate::root::NodeRoot;

/// The controller-manager's signers, as the flags of each one's certificate and key.
pub(crate) const SIGNER_FLAGS: [(&str, &str); 5] = [
    ("cluster-signing-cert-file", "cluster-signing-key-file"),
    ("cluster-signing-kubelet-client-cert-file", "cluster-signing-kubelet-client-key-file"),
    ("cluster-signing-kubelet-serving-cert-file", "cluster-signing-kubelet-serving-key-file"),
    ("cluster-signing-legacy-unknown-cert-file", "cluster-signing-legacy-unknown-key-file"),
    (
        "cluster-signing-kube-apiserver-client-cert-file",
        "cluster-signing-kube-apiserver-client-key-file",
    ),
];
const OTHER_FLAGS: [&str; 18] = [
    "client-ca-file",
    "requestheader-client-ca-file",
    "root-ca-file",
    "service-account-key-file",
    "service-account-private-key-file",
    "service-account-signing-key-file",
    "tls-cert-file",
    "tls-private-key-file",
    "etcd-cafile",
    "etcd-certfile",
    "etcd-keyfile",
    "kubelet-certificate-authority",
    "kubelet-client-certificate",
    "kubelet-client-key",
    "proxy-client-cert-file",
    "proxy-client-key-file",
    "trusted-ca-file",
    "peer-trusted-ca-file",
];

/// A file of the node without which a component does not start.
pub(crate) struct PemFile {
    pub(crate) component: Component,
    pub(crate) flag: &'static str,
    pub(crate) path: PathBuf,
    /// The path with no links in it, as this machine knows it.
    pub(crate) target: PathBuf,
    /// The path, for messages.
    pub(crate) source: String,
    pub(crate) contents: Result<Contents, Problem>,
    /// When the file was last written or moved into place. A copy keeps the other times of a file.
    pub(crate) changed: Option<Timestamp>,
}

impl PemFile {
    pub(super) fn read_all(root: &NodeRoot, layout: &Layout) -> Vec<Self> {
        let signers = SIGNER_FLAGS.into_iter().flat_map(|(certificate, key)| [certificate, key]);
        let flags: Vec<_> = signers.chain(OTHER_FLAGS).collect();
        let mut files = Vec::new();
        for container in &layout.containers {
            for flag in &flags {
                let path = container.host_path(flag).filter(|path| container.sees(path));
                files.extend(path.map(|path| Self::read(root, &container.component, flag, &path)));
            }
        }
        let flag = "client-ca-file";
        let kubelet_ca = layout.kubelet.flag(flag).map(Path::new);
        files.extend(kubelet_ca.map(|path| Self::read(root, &Component::Kubelet, flag, path)));
        files
    }

    pub(crate) fn certificates(&self) -> &[Certificate] {
        self.contents.as_ref().map_or(&[], |contents| &contents.certificates)
    }

    fn read(root: &NodeRoot, component: &Component, flag: &'static str, path: &Path) -> Self {
        let target = root.resolve(path);
        let changed = |file: std::fs::Metadata| {
            Timestamp::new(file.ctime(), file.ctime_nsec().try_into().ok()?).ok()
        };
        Self {
            component: component.clone(),
            flag,
            path: path.to_owned(),
            source: root.display(path),
            contents: root.read_contents(path),
            changed: target.metadata().ok().and_then(changed),
            target,
        }
    }
}
