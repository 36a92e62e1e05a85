//! Whether a component would start again. One that runs may have read its files long ago.

use certshift_core::{Code, Problem};
use jiff::Timestamp;

use crate::Root;
use crate::observe::inventory::{Inventory, Item};
use crate::observe::manifest::Container;

const SIGNER: &str = "cluster-signing-cert-file";
const PEM_FLAGS: [&str; 16] = [
    SIGNER,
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

pub(crate) fn would_start(
    root: &Root,
    inventory: &Inventory,
    container: &Container,
) -> Result<(), Problem> {
    let is_the_nodes = |path: &std::path::PathBuf| {
        container.mounts.iter().any(|mount| path.starts_with(&mount.host))
    };
    let check = |flag: &str| {
        let Some(path) = container.file(flag).filter(is_the_nodes) else { return Ok(()) };
        let contents = root.contents(&path)?;
        if flag == SIGNER && contents.certificates.len() > 1 {
            let fix = format!("give --{SIGNER} a file of its own, with only the CA that signs");
            return Err(Problem::new(
                Code::Nonconforming,
                contents.source,
                "holds several certificates",
                fix,
            ));
        }
        let Some(slot) = inventory.layout.slots.iter().find(|slot| slot.path == path) else {
            return Ok(());
        };
        let broken = || {
            Problem::new(
                Code::KeyMismatch,
                &contents.source,
                "cannot be used with its key",
                "see certshift node check",
            )
        };
        usable(inventory.item(slot.name).ok_or_else(broken)?)
    };
    PEM_FLAGS.into_iter().try_for_each(check).map_err(|problem| {
        let message =
            format!("is not restarted, as it would not start again: {}", problem.summary());
        Problem::new(problem.code, &container.name, message, problem.fix)
    })
}

/// Nothing is restarted onto credentials that would not work.
pub(crate) fn usable(item: &Item) -> Result<(), Problem> {
    item.credential.identity.check_dates(&item.source, Timestamp::now())
}
