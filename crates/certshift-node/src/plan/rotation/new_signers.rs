//! Makes the new CAs and the new service-account key, on one control-plane node.

use std::time::Duration;

use certshift_core::issue::{self, Issued, Successor};
use certshift_core::{Certificate, PrivateKey, Problem, PublicKey, duration};
use jiff::Timestamp;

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
        let new = match rotation.purpose {
            Purpose::Extend => extended(&old, rotation.cas.get(&signer), lifetime, node.now)?,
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

/// A CA that lasts about as long already stays, so that a second run only finishes the first.
/// `last` is the previous extension, whose restarts may be done weeks later.
fn extended(
    ca: &Issued,
    last: Option<&Change<Certificate>>,
    lifetime: Duration,
    now: Timestamp,
) -> Result<Certificate, Problem> {
    let tolerance = match last.is_some_and(|last| last.new == ca.certificate) {
        true => lifetime / 10,
        false => duration::days(1).min(lifetime / 10),
    };
    if duration::between(now, ca.certificate.validity().not_after) >= lifetime - tolerance {
        return Ok(ca.certificate.clone());
    }
    issue::extend(ca, lifetime, now)
}
