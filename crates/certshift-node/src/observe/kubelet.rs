//! Finds the kubelet's certificates by its settings.

use std::path::{Path, PathBuf};

use certshift_core::text;
use certshift_runtime::kubeconfig::{DataOrPath, Kubeconfig};

use super::arguments::Arguments;
use super::certificate_file::CertificateFile;
use crate::names::CertificateName;
use crate::node::KUBERNETES_DIR;
use crate::root::NodeRoot;

/// The client certificate that the kubelet rotates, with its key.
const ROTATED_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
/// The name of the serving certificate that the kubelet rotates, with its key.
const ROTATED_SERVER_NAME: &str = "kubelet-server-current.pem";

pub(super) fn manifests_dir(flags: &Arguments) -> PathBuf {
    path_in_flag(flags, "pod-manifest-path", "manifests")
}

pub(super) fn kubeconfig_path(flags: &Arguments) -> PathBuf {
    path_in_flag(flags, "kubeconfig", CertificateName::KubeletConf.as_str())
}

fn path_in_flag(flags: &Arguments, flag: &str, default_name: &str) -> PathBuf {
    let path = flags.flag(flag).map(PathBuf::from).filter(|path| path.is_absolute());
    path.unwrap_or_else(|| Path::new(KUBERNETES_DIR).join(default_name))
}

/// Returns those of `kubelet.conf`, `kubelet-client` and `kubelet-server` that the node should have.
pub(super) fn certificate_files(root: &NodeRoot, flags: &Arguments) -> Vec<CertificateFile> {
    let mut files = Vec::new();
    let kubeconfig = kubeconfig_path(flags);
    let referenced = rotated_client_in(root, &kubeconfig);
    let is_referenced = referenced.is_some();
    // A kubelet that has run needs its kubeconfig, unless it has the means to bootstrap again.
    let is_needed = root.exists(ROTATED_CLIENT)
        && !root.exists(path_in_flag(flags, "bootstrap-kubeconfig", "bootstrap-kubelet.conf"));
    if (root.exists(&kubeconfig) || is_needed) && !is_referenced {
        files.push(CertificateFile::kubeconfig(CertificateName::KubeletConf, kubeconfig));
    }

    let client = referenced.unwrap_or_else(|| ROTATED_CLIENT.into());
    // A copy of /etc/kubernetes alone has no /var/lib/kubelet, and then no file there is missing.
    let has_kubelet_dir = client.ancestors().nth(2).is_some_and(|folder| root.exists(folder));
    if root.exists(&client) || (is_referenced && has_kubelet_dir) {
        let name = CertificateName::KubeletClient;
        files.push(CertificateFile::key_pair(name, client.clone(), client.clone()));
    }
    files.extend(server_file(root, flags, &client));
    files
}

/// Whether the kubelet rotates the serving certificate at `path`, as with `serverTLSBootstrap`.
pub(super) fn is_rotated_server(path: &Path) -> bool {
    path.ends_with(ROTATED_SERVER_NAME)
}

/// Returns the path of the rotated client certificate, if the kubeconfig at `path` points to one.
fn rotated_client_in(root: &NodeRoot, path: &Path) -> Option<PathBuf> {
    let kubeconfig = Kubeconfig::parse("", &text::decode(&root.read(path).ok()?)).ok()?;
    match kubeconfig.current_user()?.certificate.as_ref()? {
        DataOrPath::File(file) if file.file_name() == Path::new(ROTATED_CLIENT).file_name() => {
            Some(path.with_file_name("").join(file))
        }
        _ => None,
    }
}

/// Returns the configured serving certificate, or else one that lies beside the `client` certificate.
fn server_file(root: &NodeRoot, flags: &Arguments, client: &Path) -> Option<CertificateFile> {
    let file = |path, key| CertificateFile::key_pair(CertificateName::KubeletServer, path, key);
    if let (Some(path), Some(key)) =
        (flags.flag("tls-cert-file"), flags.flag("tls-private-key-file"))
    {
        return Some(file(path.into(), key.into()));
    }
    [(ROTATED_SERVER_NAME, ROTATED_SERVER_NAME), ("kubelet.crt", "kubelet.key")]
        .into_iter()
        .map(|(name, key)| file(client.with_file_name(name), client.with_file_name(key)))
        .find(|file| root.exists(&file.path))
}
