//! Finds an etcd that runs on the host, as kubespray installs it.

use std::path::Path;

use certshift_core::Problem;

use super::container::Container;
use super::environment_file;
use crate::names::Component;
use crate::root::NodeRoot;

const ENVIRONMENT_FILE: &str = "/etc/etcd.env";

/// Returns `None` unless the node has such an etcd, with TLS. `ETCD_CERT_FILE` becomes the flag
/// `--cert-file`, as it does in etcd, and `ETCDCTL_CERT` becomes `--etcdctl-cert`.
pub(super) fn read(root: &NodeRoot) -> Result<Option<Container>, Problem> {
    if !root.exists(ENVIRONMENT_FILE) {
        return Ok(None);
    }
    let mut etcd = Container::on_host(Component::Etcd);
    for (name, value) in environment_file::read(root, Path::new(ENVIRONMENT_FILE))? {
        let flag = name.strip_prefix("ETCD_").unwrap_or(&name).to_lowercase().replace('_', "-");
        etcd.arguments.set(&flag, Some(value));
    }
    Ok(Some(etcd).filter(|etcd| etcd.flag("cert-file").is_some()))
}
