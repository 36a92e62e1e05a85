//! Combines a shared CA with one member's move onto it.
//!
//! A certificate that had other CAs before keeps them in its own bundles, and gives them up in the
//! phases of a rotation. That move is stored like a CA of its own, with the shared CA, without its
//! key, as the newest. The shared CA may rotate meanwhile.

use std::collections::BTreeSet;

use certshift_core::gate::Phase;
use certshift_core::rotation::{CaStore, RetiredCa, StoredCa};
use certshift_core::{Certificate, Fingerprint, duration};
use jiff::Timestamp;

/// The CAs and the phase that a member follows. Its phase is never ahead of either rotation's.
pub(super) fn combined(shared: &CaStore, own: Option<&CaStore>, now: Timestamp) -> CaStore {
    let Some(own) = own else { return shared.clone() };
    let phase = match (own.phase, shared.phase) {
        (Phase::Trusting, _) | (_, Phase::Trusting) => Phase::Trusting,
        (Phase::Switching, _) | (_, Phase::Switching) => Phase::Switching,
        (Phase::Retiring, _) | (_, Phase::Retiring) => Phase::Retiring,
        (Phase::Steady, Phase::Steady) => Phase::Steady,
    };
    // A rotation that is retiring its CAs does not get them back from the other one.
    let previous_of = |store: &CaStore, may_sign: bool| -> Vec<_> {
        let kept = store
            .previous
            .iter()
            .filter(|_| store.phase.trusts_previous() == phase.trusts_previous());
        kept.map(|ca| if may_sign { ca.clone() } else { without_key(&ca.certificate) }).collect()
    };
    // The member's Pods may trust no shared CA until its own Trusting has ended.
    let is_own_turn = own.phase == Phase::Trusting;
    let mut store = CaStore {
        phase,
        since: if own.phase == phase && phase != Phase::Steady {
            own.since
        } else {
            own.since.max(shared.since)
        },
        newest: shared.newest.clone(),
        previous: [previous_of(own, is_own_turn), previous_of(shared, !is_own_turn)].concat(),
        retired: Vec::new(),
    };
    store.retired =
        RetiredCa::list_after(&own.retired, shared.retired.clone(), &store.bundle(), now);
    store
}

/// The move of a member that still needs `previous`. With none, it has nothing to move from.
pub(super) fn begin(
    shared: &CaStore,
    previous: Vec<StoredCa>,
    retired: Vec<RetiredCa>,
    now: Timestamp,
) -> CaStore {
    CaStore {
        phase: if previous.is_empty() { Phase::Steady } else { Phase::Trusting },
        since: duration::whole_second(now),
        newest: without_key(&shared.newest.certificate),
        previous,
        retired,
    }
}

/// The move in its next phase. Its own key is destroyed as soon as it signs no more.
pub(super) fn advanced(own: &CaStore, now: Timestamp) -> CaStore {
    let phase = own.phase.next();
    let certificates = || own.previous.iter().map(|ca| &ca.certificate);
    let leaving =
        certificates().filter(|_| phase == Phase::Retiring).cloned().map(RetiredCa::routine);
    CaStore {
        phase,
        since: duration::whole_second(now),
        newest: own.newest.clone(),
        previous: certificates().filter(|_| phase != Phase::Steady).map(without_key).collect(),
        retired: RetiredCa::list_after(&own.retired, leaving, &[], now),
    }
}

/// The move in `Retiring`, if it still trusts one of `compromised`.
pub(super) fn without_compromised(
    own: &CaStore,
    compromised: &BTreeSet<Fingerprint>,
    now: Timestamp,
) -> Option<CaStore> {
    let is_compromised = |ca: &Certificate| compromised.contains(&ca.fingerprint());
    own.previous
        .iter()
        .find(|ca| own.phase.trusts_previous() && is_compromised(&ca.certificate))?;
    let mut next = advanced(&CaStore { phase: Phase::Switching, ..own.clone() }, now);
    next.retired.iter_mut().for_each(|ca| ca.was_compromised |= is_compromised(&ca.certificate));
    Some(next)
}

fn without_key(certificate: &Certificate) -> StoredCa {
    StoredCa { certificate: certificate.clone(), key: None }
}

#[cfg(test)]
mod tests {
    use certshift_core::gate::Phase::{Retiring, Steady, Switching, Trusting};
    use certshift_core::issue;

    use super::*;

    #[test]
    fn a_member_signs_only_with_what_its_pods_trust_and_never_trusts_a_retired_ca() {
        let now = Timestamp::now();
        let cas = ["own", "old", "new"].map(|name| {
            let issued = issue::authority(duration::days(9), now).unwrap();
            (name, StoredCa { certificate: issued.certificate, key: Some(issued.key) })
        });
        let store = |phase, previous: &StoredCa| CaStore {
            phase,
            since: now,
            newest: cas[2].1.clone(),
            previous: [previous.clone()].into_iter().filter(|_| phase != Steady).collect(),
            retired: Vec::new(),
        };
        let name = |id| cas.iter().find(|(_, ca)| ca.certificate.fingerprint() == id).unwrap().0;
        for (own, shared, expected) in [
            (Trusting, Steady, (Trusting, "own new", "own")),
            (Trusting, Trusting, (Trusting, "own old new", "own")),
            (Trusting, Switching, (Trusting, "own old new", "own")),
            (Trusting, Retiring, (Trusting, "own new", "own")),
            (Switching, Steady, (Switching, "own new", "new")),
            (Switching, Trusting, (Trusting, "own old new", "old")),
            (Switching, Switching, (Switching, "own old new", "new")),
            (Switching, Retiring, (Switching, "own new", "new")),
            (Retiring, Steady, (Retiring, "new", "new")),
            (Retiring, Trusting, (Trusting, "old new", "old")),
            (Retiring, Switching, (Switching, "old new", "new")),
            (Retiring, Retiring, (Retiring, "new", "new")),
            (Steady, Trusting, (Trusting, "old new", "old")),
            (Steady, Steady, (Steady, "new", "new")),
        ] {
            let state =
                combined(&store(shared, &cas[1].1), Some(&store(own, &cas[0].1)), now).state();
            let trusted: Vec<_> = state.trusted().map(|ca| name(ca.id)).collect();
            let found = (state.phase, &*trusted.join(" "), name(state.signer(now).unwrap().id));
            assert_eq!(found, expected, "{own} {shared}");
        }
    }
}
