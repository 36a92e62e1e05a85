//! Reads the kubelet's configuration, and finds the kubelet's certificates by it.

use std::path::{Path, PathBuf};

use certshift_core::{Problem, text};
use certshift_runtime::kubeconfig::{DataOrPath, Kubeconfig};
use serde::Deserialize;

use super::certificate_file::CertificateFile;
use super::yaml;
use crate::names::CertificateName;
use crate::node::KUBERNETES_DIR;
use crate::root::NodeRoot;

/// kubeadm's path, then kubespray's.
const CONFIG_PATHS: [&str; 2] =
    ["/var/lib/kubelet/config.yaml", "/etc/kubernetes/kubelet-config.yaml"];
/// The client certificate that the kubelet rotates, with its key.
const ROTATED_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
/// The name of the serving certificate that the kubelet rotates, with its key.
const ROTATED_SERVER_NAME: &str = "kubelet-server-current.pem";

/// The fields of a `KubeletConfiguration` that certshift needs.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct KubeletConfig {
    static_pod_path: Option<PathBuf>,
    tls_cert_file: Option<PathBuf>,
    tls_private_key_file: Option<PathBuf>,
    pub(super) address: Option<String>,
    pub(super) port: Option<u16>,
    pub(super) healthz_bind_address: Option<String>,
    pub(super) healthz_port: Option<u16>,
}

impl KubeletConfig {
    /// Returns the defaults if the node has no such file.
    pub(super) fn read(root: &NodeRoot) -> Result<Self, Problem> {
        match CONFIG_PATHS.map(Path::new).into_iter().find(|path| root.exists(path)) {
            Some(path) => yaml::read(root, path, "the kubelet's configuration"),
            None => Ok(Self::default()),
        }
    }

    pub(super) fn manifests_dir(&self) -> PathBuf {
        self.static_pod_path
            .clone()
            .filter(|path| path.is_absolute())
            .unwrap_or_else(|| Path::new(KUBERNETES_DIR).join("manifests"))
    }
}

/// Returns those of `kubelet.conf`, `kubelet-client` and `kubelet-server` that the node should have.
pub(super) fn certificate_files(root: &NodeRoot, config: &KubeletConfig) -> Vec<CertificateFile> {
    let mut files = Vec::new();
    let kubeconfig = Path::new(KUBERNETES_DIR).join(CertificateName::KubeletConf.as_str());
    let referenced = rotated_client_in(root, &kubeconfig);
    let is_referenced = referenced.is_some();
    if root.exists(&kubeconfig) && !is_referenced {
        files.push(CertificateFile::kubeconfig(CertificateName::KubeletConf, kubeconfig));
    }

    let client = referenced.unwrap_or_else(|| ROTATED_CLIENT.into());
    // A copy of /etc/kubernetes alone has no /var/lib/kubelet, and then no file there is missing.
    let has_kubelet_dir = client.ancestors().nth(2).is_some_and(|folder| root.exists(folder));
    if root.exists(&client) || (is_referenced && has_kubelet_dir) {
        let name = CertificateName::KubeletClient;
        files.push(CertificateFile::key_pair(name, client.clone(), client.clone()));
    }
    files.extend(server_file(root, config, &client));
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
            Some(Path::new(KUBERNETES_DIR).join(file))
        }
        _ => None,
    }
}

/// Returns the configured serving certificate, or else one that lies beside the `client` certificate.
fn server_file(root: &NodeRoot, config: &KubeletConfig, client: &Path) -> Option<CertificateFile> {
    let file = |path, key| CertificateFile::key_pair(CertificateName::KubeletServer, path, key);
    if let (Some(path), Some(key)) = (&config.tls_cert_file, &config.tls_private_key_file) {
        return Some(file(path.clone(), key.clone()));
    }
    [(ROTATED_SERVER_NAME, ROTATED_SERVER_NAME), ("kubelet.crt", "kubelet.key")]
        .into_iter()
        .map(|(name, key)| file(client.with_file_name(name), client.with_file_name(key)))
        .find(|file| root.exists(&file.path))
}
