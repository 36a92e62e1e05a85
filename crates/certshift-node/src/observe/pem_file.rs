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
/// The other flags that name a certificate and its key.
const PAIR_FLAGS: [(&str, &str); 6] = [
    ("tls-cert-file", "tls-private-key-file"),
    ("etcd-certfile", "etcd-keyfile"),
    ("kubelet-client-certificate", "kubelet-client-key"),
    ("proxy-client-cert-file", "proxy-client-key-file"),
    ("cert-file", "key-file"),
    ("peer-cert-file", "peer-key-file"),
];
const SINGLE_FLAGS: [(&str, Role); 10] = [
    ("client-ca-file", Role::Cas),
    ("requestheader-client-ca-file", Role::Cas),
    ("root-ca-file", Role::Cas),
    ("etcd-cafile", Role::Cas),
    ("kubelet-certificate-authority", Role::Cas),
    ("trusted-ca-file", Role::Cas),
    ("peer-trusted-ca-file", Role::Cas),
    ("service-account-key-file", Role::PublicKeys),
    ("service-account-private-key-file", Role::Key { certificate_flag: None }),
    ("service-account-signing-key-file", Role::Key { certificate_flag: None }),
];
/// Its values have the form `CERTIFICATE,KEY` or `CERTIFICATE,KEY:NAMES`.
pub(super) const SNI_FLAG: &str = "tls-sni-cert-key";
/// An image has its own files in these folders.
const SYSTEM_CA_FOLDERS: [&str; 2] = ["/etc/ssl/certs", "/etc/pki/tls"];

/// What a component expects in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Cas,
    Certificate {
        key_flag: &'static str,
    },
    Key {
        certificate_flag: Option<&'static str>,
    },
    /// Public keys, which may also come as private keys or as certificates.
    PublicKeys,
}

/// A file of the node without which a component does not start.
pub(crate) struct PemFile {
    pub(crate) component: Component,
    pub(crate) flag: &'static str,
    pub(crate) role: Role,
    /// This is false for a file that is on the node, where the container cannot see it.
    pub(crate) is_mounted: bool,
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
        let pairs = SIGNER_FLAGS.into_iter().chain(PAIR_FLAGS).flat_map(|(certificate, key)| {
            let key_role = Role::Key { certificate_flag: Some(certificate) };
            [(certificate, Role::Certificate { key_flag: key }), (key, key_role)]
        });
        let flags: Vec<_> = pairs.chain(SINGLE_FLAGS).collect();
        let mut files = Vec::new();
        for container in &layout.containers {
            // Other programs use these two names for files of any kind.
            let flags = flags.iter().filter(|(flag, _)| {
                container.component == Component::Etcd || !["cert-file", "key-file"].contains(flag)
            });
            let named = flags.filter_map(|it| Some((*it, container.host_path(it.0)?)));
            let sni_keys = container.arguments.all(SNI_FLAG).filter_map(|value| {
                let key = container.on_node(Path::new(value.split([',', ':']).nth(1)?));
                Some(((SNI_FLAG, Role::Key { certificate_flag: None }), key))
            });
            for (flag, path) in named.chain(sni_keys) {
                let is_mounted = container.sees(&path);
                let is_meant = !container.mounts.is_empty()
                    && root.exists(&path)
                    && !SYSTEM_CA_FOLDERS.iter().any(|folder| path.starts_with(folder));
                if is_mounted || is_meant {
                    files.push(Self {
                        is_mounted,
                        ..Self::read(root, &container.component, flag, &path)
                    });
                }
            }
        }
        let flag = "client-ca-file";
        let kubelet_ca = layout.kubelet.flag(flag).map(Path::new);
        files.extend(
            kubelet_ca.map(|path| Self::read(root, &Component::Kubelet, (flag, Role::Cas), path)),
        );
        files
    }

    pub(crate) fn certificates(&self) -> &[Certificate] {
        self.contents.as_ref().map_or(&[], |contents| &contents.certificates)
    }

    fn read(
        root: &NodeRoot,
        component: &Component,
        (flag, role): (&'static str, Role),
        path: &Path,
    ) -> Self {
        let target = root.resolve(path);
        Self {
            component: component.clone(),
            flag,
            role,
            is_mounted: true,
            path: path.to_owned(),
            source: root.display(path),
            contents: root.read_contents(path),
            changed: changed_at(&target),
            target,
        }
    }
}

/// Returns when the file was last written or moved into place.
pub(super) fn changed_at(target: &Path) -> Option<Timestamp> {
    let file = target.symlink_metadata().ok()?;
    Timestamp::new(file.ctime(), file.ctime_nsec().try_into().ok()?).ok()
}
