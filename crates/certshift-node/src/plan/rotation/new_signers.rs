//! Makes the new CAs and the new service-account key, on one control-plane node.

use std::time::Duration;

use certshift_core::issue::{self, Successor};
use certshift_core::{PrivateKey, Problem, PublicKey};

use super::facts::{current_ca, token_key};
use crate::observe::rotation::observation::RotationObservation;
use crate::rotation::key_ring::KeyRing;
use crate::rotation::signer::Signer;
use crate::rotation::state::{Change, Purpose, Rotation};

/// Adds the old and the new signers to `rotation`. Returns the keys that the other nodes need, and
/// those include the old ones, with which a node that joins later can probe and go back.
pub fn make_signers(
    observation: &RotationObservation,
    rotation: &mut Rotation,
) -> Result<KeyRing, Problem> {
    let (node, lifetime) = (&observation.node, Duration::from_secs(rotation.lifetime_seconds));
    let mut keys = Vec::<PrivateKey>::new();
    for signer in rotation.signers.clone() {
        if signer == Signer::ServiceAccount {
            let old = token_key(observation)?.key.clone();
            let new = issue::key_like(&old)?;
            rotation.token_key =
                Some(Change { old: PublicKey::of(&old)?, new: PublicKey::of(&new)? });
            keys.extend([old, new]);
            continue;
        }
        let old = current_ca(node, signer)?;
        let expiry = old.certificate.validity().not_after;
        let new = match rotation.purpose {
            Purpose::Extend if rotation.keeps_expiry(signer, expiry, node.now) => {
                old.certificate.clone()
            }
            Purpose::Extend => issue::extend(&old, lifetime, node.now)?,
            Purpose::Rotate => {
                let Successor { authority, cross_signed } =
                    issue::successor(&old, lifetime, node.now)?;
                rotation.cross_signed.push(cross_signed);
                keys.extend([old.key, authority.key]);
                authority.certificate
            }
        };
        // After two extensions, a process may still hold the certificate from before the first.
        let earlier = rotation.cas.remove(&signer).map(|change| change.old);
        let old = earlier.filter(|it| it.is_same_ca(&new)).unwrap_or(old.certificate);
        rotation.cas.insert(signer, Change { old, new });
    }
    Ok(keys.into_iter().collect())
}
