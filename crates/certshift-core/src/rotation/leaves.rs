//! When a leaf is issued, and by which CA.

use jiff::Timestamp;

use super::{Authority, Leaf, Requests, State, StoredLeaf};
use crate::gate::Phase;
use crate::{Fingerprint, Validity};

/// If a new leaf is needed now, returns the CA that should sign it and the reason.
pub(super) fn renewal(
    leaf: &Leaf,
    state: &State,
    requests: &Requests,
    now: Timestamp,
) -> Option<(Fingerprint, &'static str)> {
    let signer = state.signer(now);
    let Some(stored) = &leaf.stored else {
        // A leaf that some peers do not trust yet is better than none.
        return Some((signer.unwrap_or(&state.newest).id, "it has no usable leaf"));
    };
    let signer = signer?;
    let from_trusted_ca =
        stored.issuer.is_some_and(|issuer| state.trusted().any(|authority| authority.id == issuer));
    let extends = Validity::starting(now, leaf.lifetime).within(signer.validity).not_after
        > stored.validity.not_after;

    let checks = [
        (
            state.phase != Phase::Trusting && stored.issuer != Some(signer.id),
            "its leaf was from another CA",
        ),
        (!from_trusted_ca, "its leaf was from an unknown CA"),
        (stored.validity.is_expired(now), "its leaf had expired"),
        (!stored.validity.contains(now), "its leaf was not valid yet, so the clock was set back"),
        (!stored.as_specified, "its names or usages changed"),
        (stored.validity.lifetime() > leaf.lifetime, "its lifetime was shortened"),
        (requests.leaves.contains(&stored.id), "a new leaf was asked for"),
        (
            now >= stored.validity.due(leaf.lifetime) && extends,
            "its leaf was two thirds through its life",
        ),
    ];
    checks.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| (signer.id, reason))
}

/// The latest expiry that a leaf can reach, even if `signer` renews it.
pub(super) fn latest_expiry(stored: &StoredLeaf, signer: Option<&Authority>) -> Timestamp {
    signer.map_or(Timestamp::MIN, |signer| signer.validity.not_after).max(stored.validity.not_after)
}
