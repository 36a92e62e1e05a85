//! Decides which of cert-manager's Certificates are reissued now. A few go at a time, so that neither
//! cert-manager nor the Pods that restart for a new leaf are overrun.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use certshift_core::Fingerprint;
use certshift_kube::ObjectRef;

use super::participants::Participants;
use crate::authorities::memory::{Memory, Reissue};
use crate::authorities::observation::IssuerObservation;
use crate::shared_ca::IssuedLeaf;

const MAX_AT_A_TIME: usize = 5;
/// cert-manager reads the issuer's Secret from a cache, which needs a moment.
const CACHE_DELAY: Duration = Duration::from_secs(2);
/// After this long, one that still has no new leaf gives up its place. It is asked again after
/// twice as long each time.
const PATIENCE: Duration = Duration::from_secs(15);
const MAX_DOUBLINGS: u32 = 8;

pub(super) struct Reissues {
    pub(super) now: Vec<ObjectRef>,
    pub(super) is_any_open: bool,
}

/// `signer` is the newest CA, if the issuer's Secret has that.
pub(super) fn plan(
    issuer: &IssuerObservation,
    participants: &Participants<'_>,
    signer: Option<Fingerprint>,
    memory: &mut Memory,
    now: Duration,
) -> Reissues {
    let known = memory.issuer_signer.filter(|(id, _)| Some(*id) == signer);
    memory.issuer_signer = known.or(signer.map(|id| (id, now)));
    let reports =
        participants.reports.iter().filter(|(_, report)| report.leaf == IssuedLeaf::NeedsReissue);
    let open: BTreeSet<_> = reports.map(|(object, _)| *object).collect();
    memory.reissues.retain(|object, _| open.contains(object));

    let is_ready = memory.issuer_signer.is_some_and(|(_, since)| now >= since + CACHE_DELAY);
    let idle = issuer
        .certificates
        .iter()
        .filter(|(object, it)| is_ready && !it.is_issuing && open.contains(object));
    let chosen = choose(idle.map(|(object, _)| object), &mut memory.reissues, now);
    Reissues { now: chosen, is_any_open: !open.is_empty() }
}

fn choose<'a>(
    candidates: impl Iterator<Item = &'a ObjectRef>,
    asked: &mut BTreeMap<ObjectRef, Reissue>,
    now: Duration,
) -> Vec<ObjectRef> {
    let under_way = asked.values().filter(|it| now < it.asked_at + PATIENCE).count();
    let is_due =
        |it: &Reissue| now >= it.asked_at + PATIENCE * 2u32.pow(it.attempts.min(MAX_DOUBLINGS));
    let mut due: Vec<_> =
        candidates.filter(|object| asked.get(object).is_none_or(is_due)).collect();
    due.sort_by_key(|object| asked.get(object).map(|it| it.attempts));
    let chosen: Vec<_> =
        due.into_iter().take(MAX_AT_A_TIME.saturating_sub(under_way)).cloned().collect();
    for object in &chosen {
        let attempts = asked.get(object).map_or(0, |it| it.attempts + 1);
        asked.insert(object.clone(), Reissue { asked_at: now, attempts });
    }
    chosen
}

#[cfg(test)]
mod tests {
    use certshift_kube::Kind;

    use super::*;

    #[test]
    fn five_go_at_a_time_and_one_that_is_stuck_gives_up_its_place() {
        let all: Vec<_> =
            "abcdefg".chars().map(|it| Kind::Certificate.named("x", &it.to_string())).collect();
        let mut asked = BTreeMap::new();
        for (second, expected) in
            [(0, "abcde"), (14, ""), (15, "fgabc"), (29, ""), (30, "defg"), (44, ""), (45, "abc")]
        {
            let chosen = choose(all.iter(), &mut asked, Duration::from_secs(second));
            assert_eq!(chosen.iter().map(|it| &*it.name).collect::<String>(), expected, "{second}");
        }
    }
}
