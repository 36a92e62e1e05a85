//! Decides which certificates are due, and issues their successors.

use std::time::Duration;

use certshift_core::{Certificate, Code, Problem, Severity, duration, issue};
use certshift_runtime::durable::FileAttributes;
use jiff::Timestamp;
use zeroize::Zeroizing;

use super::change::{Change, FileWrite};
use super::expiry::default_renew_before;
use super::signer::signer_for;
use crate::names::{CertificateName, ChangeCommand};
use crate::observe::credential::Credential;
use crate::observe::inventory::{Inventory, StoredCertificate};
use crate::problems::REPLACE_THE_CA;
use crate::root::NodeRoot;

/// Which certificates to renew, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct RenewalPolicy {
    pub scope: RenewalScope,
    /// The lifetime of renewed certificates, capped at their CA's expiry.
    pub lifetime: Duration,
}

/// Which certificates are due. The kubelet's own are not affected by this choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RenewalScope {
    /// Each certificate with less than 90 days left, or a third of its lifetime if that is less.
    Default,
    /// Each certificate with less than this left, including the API server's loopback certificate.
    ExpiringWithin(Duration),
    /// Each file with less than this left, while the loopback certificate is due by default. A time
    /// as long as that certificate's life would otherwise make every run restart the API server.
    FilesExpiringWithin(Duration),
    /// Every file, while the loopback certificate is due by default.
    All,
}

pub(crate) fn plan(
    root: &NodeRoot,
    inventory: &Inventory,
    policy: RenewalPolicy,
    now: Timestamp,
) -> Change {
    let mut writes = Vec::new();
    // A problem with one CA is reported once, with the names of all the certificates that it blocks.
    let mut blocked: Vec<(Problem, Vec<&str>)> = Vec::new();
    for stored in &inventory.certificates {
        let Some(reason) = reason_to_renew(stored, policy.scope, now) else { continue };
        match successor(root, inventory, stored, reason, policy, now) {
            Ok(write) => writes.extend(write),
            Err(problem) => match blocked.iter_mut().find(|(known, _)| *known == problem) {
                Some((_, names)) => names.push(stored.name().as_str()),
                None => blocked.push((problem, vec![stored.name().as_str()])),
            },
        }
    }
    let problems = blocked.into_iter().map(|(problem, names)| {
        let message = format!("{}, so {} cannot be renewed", problem.message, names.join(", "));
        Problem { message, severity: Severity::Error, ..problem }
    });
    Change {
        command: ChangeCommand::Renew,
        writes,
        problems: problems.collect(),
        restored_backup: None,
        loopback_renew_before: match policy.scope {
            RenewalScope::ExpiringWithin(renew_before) => Some(renew_before),
            _ => None,
        },
    }
}

/// Returns why `stored` is due, or `None` if it is not.
fn reason_to_renew(
    stored: &StoredCertificate,
    scope: RenewalScope,
    now: Timestamp,
) -> Option<String> {
    let scope = match stored.name() {
        CertificateName::KubeletServer => return None,
        CertificateName::KubeletClient => RenewalScope::Default,
        _ => scope,
    };
    let validity = stored.leaf().validity();
    if validity.is_expired(now) {
        return Some(format!("it expired {}", duration::relative(validity.not_after, now)));
    }
    // Other scopes only report a certificate that is not valid yet, since this clock is most likely
    // wrong.
    if scope == RenewalScope::All && !validity.contains(now) {
        return Some("it was not valid yet".to_owned());
    }
    let left = duration::between(now, validity.not_after);
    let is_due = match scope {
        RenewalScope::Default => left < default_renew_before(stored),
        RenewalScope::ExpiringWithin(renew_before)
        | RenewalScope::FilesExpiringWithin(renew_before) => left < renew_before,
        RenewalScope::All => true,
    };
    let whole_seconds = Duration::from_secs(left.as_secs());
    is_due.then(|| format!("it had {} left", duration::format(whole_seconds)))
}

/// Issues the successor of `stored`. Returns `None` if a renewal would gain nothing.
fn successor(
    root: &NodeRoot,
    inventory: &Inventory,
    stored: &StoredCertificate,
    mut reason: String,
    policy: RenewalPolicy,
    now: Timestamp,
) -> Result<Option<FileWrite>, Problem> {
    let (signer, old) = (signer_for(inventory, stored, now)?, stored.leaf());
    let wanted_expiry = duration::after(now, policy.lifetime);
    let capped_expiry = inventory.issuers_expiry(stored).filter(|expiry| *expiry < wanted_expiry);
    let lifetime = match capped_expiry {
        Some(expiry) => duration::between(duration::whole_second(now), expiry),
        None => policy.lifetime,
    };
    let leaf = issue::renew(old, None, &signer, lifetime, now)?;

    let gains_nothing =
        old.validity().contains(now) && leaf.validity().not_after <= old.validity().not_after;
    let may_shorten =
        policy.scope == RenewalScope::All && !is_external_etcd_client(inventory, stored);
    if gains_nothing && !may_shorten {
        return match (capped_expiry, inventory.issuer_of(old)) {
            (Some(expiry), Some(issuer)) => {
                Err(ca_expires_first(&issuer.authority.source, expiry, now))
            }
            _ => Ok(None),
        };
    }
    if capped_expiry.is_some() {
        reason += ", and now ends with its CA";
    }
    Ok(Some(FileWrite {
        name: stored.name(),
        path: stored.credential.path.clone(),
        bytes: renewed_bytes(root, stored, &leaf)?,
        leaf,
        attributes: FileAttributes::PRIVATE,
        reason,
    }))
}

/// kubeadm never renews the client certificate for an external etcd, so that one may have been
/// made to last a century.
fn is_external_etcd_client(inventory: &Inventory, stored: &StoredCertificate) -> bool {
    stored.name() == CertificateName::ApiServerEtcdClient
        && inventory.certificate(CertificateName::EtcdServer).is_none()
}

fn ca_expires_first(source: &str, expiry: Timestamp, now: Timestamp) -> Problem {
    let message =
        format!("ends {} at {expiry}, which no leaf may outlive", duration::relative(expiry, now));
    Problem::new(Code::Expiring, source, message, REPLACE_THE_CA)
}

/// Returns the new content of the file, after checking that `leaf` is what a reader finds in it.
fn renewed_bytes(
    root: &NodeRoot,
    stored: &StoredCertificate,
    leaf: &Certificate,
) -> Result<Zeroizing<Vec<u8>>, Problem> {
    let bytes = stored.credential.bytes_with_leaf(root, leaf)?;
    // If a file holds two certificates for one key, the reader takes the one that expires last.
    let read_back = Credential::read_as_if(root, &stored.file, &stored.credential.path, &bytes)?;
    if read_back.leaf() != leaf {
        return Err(Problem::new(
            Code::Unreadable,
            &stored.source,
            "holds a second certificate for its key",
            "remove the one that is not in use",
        ));
    }
    Ok(bytes)
}
