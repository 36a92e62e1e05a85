//! Reads the kubelet's settings from its command line and its configuration files.

use std::path::{Path, PathBuf};

use certshift_core::Problem;
use certshift_runtime::host_name;
use serde::Deserialize;

use super::arguments::Arguments;
use super::process::Process;
use super::{environment_file, yaml};
use crate::node::KubeadmNode;
use crate::root::NodeRoot;

/// kubeadm leaves its own files on a kubespray node too, where nothing reads them.
const KUBESPRAY_FLAGS: &str = "/etc/kubernetes/kubelet.env";
const KUBEADM_FLAGS: [&str; 3] =
    ["/var/lib/kubelet/kubeadm-flags.env", "/etc/default/kubelet", "/etc/sysconfig/kubelet"];
/// kubespray's path, then kubeadm's.
const DEFAULT_CONFIGS: [&str; 2] =
    ["/etc/kubernetes/kubelet-config.yaml", "/var/lib/kubelet/config.yaml"];

/// Returns the settings as flags, with a warning for each file that cannot be read.
pub(super) fn read(node: &KubeadmNode) -> (Arguments, Vec<Problem>) {
    let running = node.is_live.then(Process::of_kubelet).flatten();
    let running = running.and_then(|kubelet| kubelet.arguments());
    let mut flags = running.map_or_else(|| flags_of_unit(&node.root), with_host_name);
    let mut problems = Vec::new();
    // A flag wins over every file, and a later file over an earlier one.
    for path in config_files(&node.root, &flags).iter().rev() {
        match yaml::read::<Config>(&node.root, path, "the kubelet's configuration") {
            Ok(config) => config.add_to(&mut flags, &path.with_file_name("")),
            Err(problem) => problems.push(problem.warning()),
        }
    }
    (flags, problems)
}

/// A kubelet names its Node after this machine, unless a flag or a built-in cloud provider says otherwise.
fn with_host_name(mut flags: Arguments) -> Arguments {
    if flags.flag("cloud-provider").is_none_or(|provider| provider == "external") {
        flags.set_default("hostname-override", Some(host_name()));
    }
    flags
}

fn flags_of_unit(root: &NodeRoot) -> Arguments {
    let files = if root.exists(KUBESPRAY_FLAGS) { &[KUBESPRAY_FLAGS][..] } else { &KUBEADM_FLAGS };
    let read = |path: &&str| environment_file::read(root, Path::new(path)).unwrap_or_default();
    let variables: Vec<_> = files.iter().flat_map(read).collect();
    Arguments::split(variables.iter().map(|(_, value)| value.as_str()))
}

fn config_files(root: &NodeRoot, flags: &Arguments) -> Vec<PathBuf> {
    let default = || DEFAULT_CONFIGS.into_iter().find(|path| root.exists(path));
    let drop_ins = flags.flag("config-dir").into_iter().flat_map(|it| root.list(Path::new(it)));
    let drop_ins = drop_ins.filter(|path| path.extension().is_some_and(|it| it == "conf"));
    flags.flag("config").or_else(default).map(PathBuf::from).into_iter().chain(drop_ins).collect()
}

/// The fields of a `KubeletConfiguration` that certshift needs.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    static_pod_path: Option<String>,
    tls_cert_file: Option<String>,
    tls_private_key_file: Option<String>,
    address: Option<String>,
    port: Option<u16>,
    healthz_bind_address: Option<String>,
    healthz_port: Option<u16>,
    authentication: Option<Authentication>,
}

#[derive(Deserialize)]
struct Authentication {
    x509: Option<X509>,
}

#[derive(Deserialize)]
struct X509 {
    #[serde(rename = "clientCAFile")]
    client_ca_file: Option<String>,
}

impl Config {
    /// A relative path starts at `folder`, which holds the configuration.
    fn add_to(self, flags: &mut Arguments, folder: &Path) {
        for (flag, path) in [
            ("pod-manifest-path", self.static_pod_path),
            ("tls-cert-file", self.tls_cert_file),
            ("tls-private-key-file", self.tls_private_key_file),
            ("client-ca-file", self.authentication.and_then(|it| it.x509?.client_ca_file)),
        ] {
            let path = path.filter(|path| !path.is_empty()).map(|path| folder.join(path));
            flags.set_default(flag, path.as_deref().map(Path::display));
        }
        flags.set_default("address", self.address);
        flags.set_default("port", self.port);
        flags.set_default("healthz-bind-address", self.healthz_bind_address);
        flags.set_default("healthz-port", self.healthz_port);
    }
}
