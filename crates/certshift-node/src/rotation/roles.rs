//! Which of the old and the new signer signs at each step, and which are trusted.

use certshift_core::read::{certificate_in, replace_blocks};
use certshift_core::{Certificate, PublicKey};
use zeroize::Zeroizing;

use super::signer::Signer;
use super::state::{Change, Purpose, Rotation};
use super::step::Step;

/// What one step asks of an old and a new signer.
#[derive(Debug, PartialEq, Eq)]
pub struct Roles<'a, T> {
    pub signs: &'a T,
    /// The one that must be trusted too.
    pub also_trusted: Option<&'a T>,
    /// The one that must be refused.
    pub retired: Option<&'a T>,
    /// The one that signs in the end.
    pub goal: &'a T,
}

/// A handshake whose result ends a step.
#[derive(Clone, Copy)]
pub(crate) struct TrustCheck<'a> {
    pub(crate) signer: Signer,
    /// The issuer of the client certificate.
    pub(crate) ca: &'a Certificate,
    /// Whether the cross-signed certificate is sent too.
    pub(crate) sends_chain: bool,
    pub(crate) must_accept: bool,
}

impl Rotation {
    pub fn ca_roles(&self, signer: Signer) -> Option<Roles<'_, Certificate>> {
        self.roles(self.cas.get(&signer)?)
    }

    pub fn token_key_roles(&self) -> Option<Roles<'_, PublicKey>> {
        self.roles(self.token_key.as_ref()?)
    }

    /// Returns the PEM `bundle` with the CAs of this step in the place of those that it had, and the
    /// one that signs first, as kubeadm needs it. Returns `None` if it needs no change.
    pub fn updated_bundle(&self, bundle: &[u8], removal: Removal) -> Option<Zeroizing<Vec<u8>>> {
        let mut updated = None;
        for (signer, change) in &self.cas {
            let Some(roles) = self.ca_roles(*signer) else { continue };
            let current = updated.as_deref().map_or(bundle, Vec::as_slice);
            updated = updated_for(change, &roles, current, removal).or(updated);
        }
        updated
    }

    pub(crate) fn trust_checks(&self, signer: Signer) -> Vec<TrustCheck<'_>> {
        let Some(Roles { goal, retired, .. }) = self.ca_roles(signer) else { return Vec::new() };
        // etcd reads its CAs only at its start, and until then relies on the cross-signature.
        let sends_chain = signer == Signer::Etcd && self.step < Step::Distrust;
        let accepted = TrustCheck { signer, ca: goal, sends_chain, must_accept: true };
        let refused = retired.map(|ca| TrustCheck { ca, must_accept: false, ..accepted });
        [accepted].into_iter().chain(refused).collect()
    }

    /// Returns `None` while trust has not begun to change.
    fn roles<'a, T>(&self, Change { old, new }: &'a Change<T>) -> Option<Roles<'a, T>> {
        let (goal, other) = if self.is_aborting { (old, new) } else { (new, old) };
        let (signs, also_trusted, retired) = match (self.step, self.purpose) {
            (Step::Enrol | Step::Distribute | Step::Configure, _) => return None,
            (_, Purpose::Extend) => (goal, None, None),
            (Step::Trust, _) => (old, Some(new), None),
            (Step::Switch | Step::Kubelets | Step::Wait, _) => (goal, Some(other), None),
            (Step::Distrust | Step::Prune | Step::Done, _) => (goal, None, Some(other)),
        };
        Some(Roles { signs, also_trusted, retired, goal })
    }
}

/// Whether a retired signer leaves a file now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Allowed,
    Deferred,
}

/// Returns `wanted`, or one of `present` that is the same CA and lasts longer.
pub(crate) fn longest_lived<'a>(
    wanted: &'a Certificate,
    present: &'a [Certificate],
) -> &'a Certificate {
    let same = present.iter().filter(|it| it.is_same_ca(wanted)).chain([wanted]);
    same.max_by_key(|it| it.validity().not_after).unwrap_or(wanted)
}

fn updated_for(
    change: &Change<Certificate>,
    roles: &Roles<'_, Certificate>,
    bundle: &[u8],
    removal: Removal,
) -> Option<Zeroizing<Vec<u8>>> {
    let contents = certshift_core::read::Contents::parse("", bundle, None).ok()?;
    let present: Vec<_> =
        contents.certificates.into_iter().filter(|it| change.concerns(it)).collect();
    let kept = roles.retired.filter(|retired| {
        removal == Removal::Deferred && present.iter().any(|it| it.is_same_ca(retired))
    });
    let wanted = [roles.signs].into_iter().chain(roles.also_trusted).chain(kept);
    let wanted: Vec<_> = wanted.map(|ca| longest_lived(ca, &present)).collect();
    if present.iter().eq(wanted.iter().copied()) {
        return None;
    }
    let pem: String = wanted.iter().map(|ca| ca.to_pem()).collect();
    replace_blocks(
        bundle,
        |block| certificate_in(block).is_some_and(|it| change.concerns(&it)),
        &pem,
    )
}
