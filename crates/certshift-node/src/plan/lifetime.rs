//! Decides how long a renewed certificate lasts.

use std::time::Duration;

use certshift_core::{Code, Problem, Validity, duration};

use super::file_write::FileWrite;
use super::policy::{Lifetime, RenewalPolicy};
use crate::names::CertificateName;
use crate::observe::inventory::{Inventory, StoredCertificate};

const SECONDS_PER_HOUR: u64 = 3600;

pub(super) fn new_lifetime(
    inventory: &Inventory,
    stored: &StoredCertificate,
    policy: RenewalPolicy,
) -> Duration {
    policy.lifetime.fixed().unwrap_or_else(|| kept_lifetime(inventory, stored, policy))
}

/// Returns a warning if the default lifetime makes certificates last longer than they did.
pub(super) fn extension_warning(
    inventory: &Inventory,
    writes: &[FileWrite],
    policy: RenewalPolicy,
) -> Option<Problem> {
    let extended = writes.iter().filter_map(|write| {
        let stored = inventory.certificate(write.name)?;
        let old = kept_lifetime(inventory, stored, policy);
        let is_extended = write.leaf.validity().lifetime() > old + old / 10;
        (is_extended && !write.name.is_managed_by_kubelet()).then_some((write.name.as_str(), old))
    });
    let (names, lifetimes): (Vec<_>, Vec<_>) = extended.unzip();
    let shortest = lifetimes.into_iter().min().filter(|_| policy.lifetime == Lifetime::Default)?;
    let message = format!(
        "is a year by default, which is longer than the {} of {}",
        duration::format(shortest),
        names.join(", ")
    );
    let fix =
        "give --lifetime keep to follow the cluster's policy, or --lifetime 1y to accept this";
    Some(Problem::new(Code::LifetimeExtended, "--lifetime", message, fix).warning())
}

/// kubeadm's policy covers only what kubeadm issues. An etcd that it does not manage may have
/// certificates that were made to last a century.
pub(super) fn is_issued_by_kubeadm(inventory: &Inventory, stored: &StoredCertificate) -> bool {
    use CertificateName::{ApiServerEtcdClient, EtcdHealthcheckClient, EtcdPeer, EtcdServer};
    match stored.name() {
        ApiServerEtcdClient | EtcdServer | EtcdPeer | EtcdHealthcheckClient => {
            inventory.layout.has_kubeadm_etcd()
        }
        name => !name.is_managed_by_kubelet(),
    }
}

fn kept_lifetime(
    inventory: &Inventory,
    stored: &StoredCertificate,
    policy: RenewalPolicy,
) -> Duration {
    let configured = policy.configured_lifetime.or(inventory.configured_lifetime);
    let of_others = || {
        let others = inventory.certificates.iter().filter(|it| is_issued_by_kubeadm(inventory, it));
        others.filter_map(|other| intended_lifetime(inventory, other)).max()
    };
    // A certificate that its CA had capped was meant to last at least as long as it does.
    let validity = stored.leaf().validity();
    let at_least =
        if was_capped(inventory, validity) { validity.lifetime() } else { Duration::ZERO };
    configured
        .filter(|_| is_issued_by_kubeadm(inventory, stored))
        .or_else(|| intended_lifetime(inventory, stored))
        .unwrap_or_else(|| of_others().unwrap_or(Lifetime::DEFAULT).max(at_least))
}

/// Returns `None` if the certificate's dates do not show how long it was meant to last.
fn intended_lifetime(inventory: &Inventory, stored: &StoredCertificate) -> Option<Duration> {
    let validity = stored.leaf().validity();
    let lifetime = validity.lifetime();
    // Older versions of kubeadm date each certificate from its CA's start, however late they sign it.
    let starts_with_ca = ca_validities(inventory).any(|ca| ca.not_before == validity.not_before)
        && lifetime > Lifetime::DEFAULT
        && !lifetime.as_secs().is_multiple_of(SECONDS_PER_HOUR);
    (!was_capped(inventory, validity) && !starts_with_ca).then_some(lifetime)
}

fn was_capped(inventory: &Inventory, leaf: Validity) -> bool {
    ca_validities(inventory).any(|ca| ca.not_after == leaf.not_after)
}

/// A kubeconfig may still have a CA's earlier certificate, after the CA was extended.
fn ca_validities(inventory: &Inventory) -> impl Iterator<Item = Validity> {
    let embedded = inventory.servers.iter().flat_map(|server| server.trusted_cas());
    inventory.cas().chain(embedded).map(|ca| ca.validity())
}
