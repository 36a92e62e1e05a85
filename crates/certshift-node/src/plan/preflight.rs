//! Checks that a component would start again, before it is stopped. A component that runs may have
//! read its files long ago, so it proves nothing about them.

use std::path::Path;

use certshift_core::{Code, Problem};
use jiff::Timestamp;

use crate::observe::inventory::{Inventory, StoredCertificate};
use crate::observe::manifest::Container;
use crate::root::NodeRoot;

const SIGNING_CA_FLAG: &str = "cluster-signing-cert-file";
/// The flags that name a PEM file without which a component does not start.
const PEM_FLAGS: [&str; 16] = [
    SIGNING_CA_FLAG,
    "cluster-signing-key-file",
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
    "kubelet-client-certificate",
    "kubelet-client-key",
    "proxy-client-cert-file",
];

/// Checks the PEM files that the container's flags name and that it mounts from the node.
pub(crate) fn check_would_start(
    root: &NodeRoot,
    inventory: &Inventory,
    container: &Container,
    now: Timestamp,
) -> Result<(), Problem> {
    for flag in PEM_FLAGS {
        if let Some(path) = container.host_path(flag)
            && container.mounts.iter().any(|mount| path.starts_with(&mount.host_path))
            && let Err(problem) = check_pem_file(root, inventory, flag, &path, now)
        {
            let message =
                format!("is not restarted, as it would not start again: {}", problem.summary());
            return Err(Problem::new(problem.code, &container.component, message, problem.fix));
        }
    }
    Ok(())
}

/// Fails unless `stored` is valid now, so that nothing restarts with credentials that cannot work.
pub(crate) fn check_valid(stored: &StoredCertificate, now: Timestamp) -> Result<(), Problem> {
    stored.credential.identity.check_dates(&stored.source, now)
}

fn check_pem_file(
    root: &NodeRoot,
    inventory: &Inventory,
    flag: &str,
    path: &Path,
    now: Timestamp,
) -> Result<(), Problem> {
    let contents = root.read_contents(path)?;
    if flag == SIGNING_CA_FLAG && contents.certificates.len() > 1 {
        return Err(Problem::new(
            Code::Nonconforming,
            contents.source,
            "holds several certificates",
            format!("give --{SIGNING_CA_FLAG} a file of its own, with only the CA that signs"),
        ));
    }
    let Some(file) = inventory.layout.files.iter().find(|file| file.path == path) else {
        return Ok(());
    };
    match inventory.certificate(file.name) {
        Some(stored) => check_valid(stored, now),
        None => Err(Problem::new(
            Code::KeyMismatch,
            contents.source,
            "cannot be used with its key",
            "see certshift node check",
        )),
    }
}
