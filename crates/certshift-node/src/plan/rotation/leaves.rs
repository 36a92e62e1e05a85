//! Decides which leaves are issued again, and keeps the cross-signed certificates behind them.

use std::time::Duration;

use certshift_core::issue::{self, Issued, Reissue};
use certshift_core::{Certificate, PrivateKey, Problem};

use super::signing_keys::missing_key;
use crate::names::CertificateName;
use crate::observe::certificate_file::FileFormat;
use crate::observe::inventory::StoredCertificate;
use crate::observe::observation::Observation;
use crate::plan::file_write::{FileWrite, Replacement};
use crate::plan::lifetime::new_lifetime;
use crate::plan::policy::{KeyPolicy, Lifetime, RenewalPolicy, RenewalScope};
use crate::rotation::key_ring::KeyRing;
use crate::rotation::roles::longest_lived;
use crate::rotation::signer::Signer;
use crate::rotation::state::{Purpose, Rotation};
use crate::rotation::step::Step;

const KEEP_LIFETIME: RenewalPolicy = RenewalPolicy {
    scope: RenewalScope::All,
    lifetime: Lifetime::Keep,
    configured_lifetime: None,
    keys: KeyPolicy::Keep,
};

pub(super) struct Leaves<'a> {
    pub(super) node: &'a Observation,
    pub(super) rotation: &'a Rotation,
}

impl Leaves<'_> {
    /// Returns the CA that has to issue `stored` again at this step, if one has to.
    pub(super) fn due_from(&self, stored: &StoredCertificate) -> Option<(Signer, &Certificate)> {
        let (rotation, leaf, inventory) = (self.rotation, stored.leaf(), &self.node.inventory);
        let is_due_yet = match stored.name() {
            CertificateName::KubeletServer => false,
            CertificateName::KubeletClient | CertificateName::KubeletConf => {
                let is_in_use =
                    inventory.kubelet_client().is_some_and(|it| it.name() == stored.name());
                rotation.step >= Step::Kubelets && (is_in_use || !inventory.layout.is_worker())
            }
            _ => !inventory.layout.is_worker(),
        };
        let (signer, change) =
            rotation.cas.iter().find(|(_, it)| is_due_yet && it.has_issued(leaf))?;
        let signs = rotation.ca_roles(*signer)?.signs;
        let (expiry, old_expiry) = (leaf.validity().not_after, change.old.validity().not_after);
        let is_due = match rotation.purpose {
            Purpose::Rotate => !leaf.is_issued_by(signs),
            // The controller-manager and certshift cap a leaf at its CA's expiry.
            Purpose::Extend => {
                (expiry == old_expiry && signs.validity().not_after > expiry)
                    || expiry <= self.node.now
            }
        };
        is_due.then_some((*signer, signs))
    }

    /// A rotation gives the leaf a new key too, since its old one may have leaked with the CA's.
    pub(super) fn reissued(
        &self,
        stored: &StoredCertificate,
        (signer, ca): (Signer, &Certificate),
        keys: &KeyRing,
    ) -> Result<FileWrite, Problem> {
        let Observation { inventory, now, .. } = self.node;
        let on_node: Vec<_> = inventory.cas().cloned().collect();
        let authority =
            keys.issuer(longest_lived(ca, &on_node)).ok_or_else(|| missing_key(signer))?;
        let key = match self.rotation.purpose {
            Purpose::Rotate => Some(issue::key_like(stored.credential.identity.key())?),
            Purpose::Extend => None,
        };
        let mut known = self.rotation.cas.values().flat_map(|change| [&change.old, &change.new]);
        let issuer = known.find(|it| stored.leaf().is_issued_by(it)).unwrap_or(ca);
        let old = Reissue { old: stored.leaf(), issuer, new_key: key.as_ref() };
        let leaf = issue::reissue(old, &authority, self.lifetime(stored), *now)?;
        self.write(stored, &leaf, key.as_ref(), format!("it is from {}", ca.subject().short()))
    }

    /// Puts in place what the cluster has signed for a worker's kubelet.
    pub(super) fn requested(
        &self,
        stored: &StoredCertificate,
        new: &Issued,
    ) -> Result<FileWrite, Problem> {
        let reason = format!("it is from {}", new.certificate.issuer().short());
        self.write(stored, &new.certificate, Some(&new.key), reason)
    }

    /// Returns `None` if the leaf has the right cross-signed certificates. kubeadm drops them when
    /// it renews a leaf.
    pub(super) fn with_right_chain(
        &self,
        stored: &StoredCertificate,
    ) -> Result<Option<FileWrite>, Problem> {
        let mut present = stored.credential.certificate.contents()?.certificates;
        present.retain(|it| self.rotation.cross_signed.contains(it));
        if present.iter().eq(self.chain(stored, stored.leaf())) {
            return Ok(None);
        }
        let reason = "only the cross-signed certificates after it change".to_owned();
        self.write(stored, stored.leaf(), None, reason).map(Some)
    }

    /// When an extension reaches the kubelet, the CA's old certificate has left the node's files.
    /// Only the state then shows that the kubelet's certificate was meant to last longer.
    fn lifetime(&self, stored: &StoredCertificate) -> Duration {
        let kept = new_lifetime(&self.node.inventory, stored, KEEP_LIFETIME);
        let expiry = stored.leaf().validity().not_after;
        let was_capped = self.rotation.purpose == Purpose::Extend
            && stored.name().is_managed_by_kubelet()
            && self.rotation.cas.values().any(|it| it.old.validity().not_after == expiry);
        if was_capped { kept.max(Lifetime::DEFAULT) } else { kept }
    }

    fn write(
        &self,
        stored: &StoredCertificate,
        leaf: &Certificate,
        key: Option<&PrivateKey>,
        reason: String,
    ) -> Result<FileWrite, Problem> {
        let (appended, removed) = (&self.chain(stored, leaf), &self.rotation.cross_signed);
        let replacement = Replacement { leaf, key, appended, removed };
        FileWrite::with_chain(&self.node.inventory, stored, replacement, reason)
    }

    fn chain(&self, stored: &StoredCertificate, leaf: &Certificate) -> Vec<&Certificate> {
        if needs_chain(stored) { self.rotation.chain_of(leaf, self.node.now) } else { Vec::new() }
    }
}

/// Only an API server verifies a kubeconfig's certificate, and it has the new CA by then.
pub(crate) fn needs_chain(stored: &StoredCertificate) -> bool {
    matches!(stored.file.format, FileFormat::KeyPair { .. })
        && !stored.name().is_managed_by_kubelet()
}
