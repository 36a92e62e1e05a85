//! The caBundles that were written lately, to back off from another manager that keeps reverting them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use certshift_core::{Code, Fingerprint, Problem};
use certshift_kube::ObjectRef;

use crate::certificates::step::Injection;
use crate::x509::fingerprints;

/// This many reverts are repaired at once, since a `helm upgrade` may well make one.
const REVERTS_BEFORE_BACKOFF: u32 = 2;
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// Reverts are forgotten once a caBundle has stood for this long. GitOps tools apply every ten minutes.
const FORGET_REVERTS_AFTER: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Default)]
pub(crate) struct InjectionHistory(BTreeMap<ObjectRef, LastWrite>);

/// What was last written to one object. If the same must be written again, it was reverted.
#[derive(Clone)]
struct LastWrite {
    uid: String,
    bundles: BTreeSet<(String, BTreeSet<Fingerprint>)>,
    at: Duration,
    reverts: u32,
    reverted_by: Option<String>,
}

impl InjectionHistory {
    /// Keeps only the recent writes to the objects that have one of `uids`.
    pub(crate) fn retain(&mut self, uids: &BTreeSet<&str>, now: Duration) {
        self.0.retain(|_, it| uids.contains(it.uid.as_str()) && now < it.at + FORGET_REVERTS_AFTER);
    }

    /// The time before which `injection` must not be made.
    pub(crate) fn not_before(&self, injection: &Injection) -> Duration {
        self.reverted(injection).map_or(Duration::ZERO, |last| last.at + last.backoff())
    }

    pub(super) fn note(&mut self, injection: &Injection, now: Duration) {
        let Some((target, _)) = injection.bundles.first() else { return };
        let (last, was_reverted) =
            (self.0.get(&injection.object), self.reverted(injection).is_some());
        let write = LastWrite {
            uid: target.uid.clone(),
            bundles: bundles_of(injection),
            at: now,
            reverts: last.map_or(0, |last| last.reverts) + u32::from(was_reverted),
            reverted_by: if was_reverted {
                target.other_manager.clone()
            } else {
                last.and_then(|last| last.reverted_by.clone())
            },
        };
        self.0.insert(injection.object.clone(), write);
    }

    /// A warning for each object whose caBundle keeps being reverted.
    pub(crate) fn conflicts(&self) -> impl Iterator<Item = Problem> {
        let contested = self.0.iter().filter(|(_, write)| write.reverts > REVERTS_BEFORE_BACKOFF);
        contested.map(|(object, write)| {
            let manager = write.reverted_by.as_deref().unwrap_or("another manager");
            let message = format!(
                "has its caBundle reverted again and again by {manager}, so certshift backs off"
            );
            let fix = format!(
                "take caBundle out of what {manager} applies, even if it is empty there; \
                 if that is another injector, turn it off"
            );
            Problem::new(Code::FieldConflict, object, message, fix).warning()
        })
    }

    fn reverted(&self, injection: &Injection) -> Option<&LastWrite> {
        self.0
            .get(&injection.object)
            .filter(|last| !last.bundles.is_disjoint(&bundles_of(injection)))
    }
}

impl LastWrite {
    fn backoff(&self) -> Duration {
        let doublings = self.reverts.checked_sub(REVERTS_BEFORE_BACKOFF + 1);
        doublings.map_or(Duration::ZERO, |count| {
            (Duration::from_secs(2) * 2u32.pow(count.min(8))).min(MAX_BACKOFF)
        })
    }
}

fn bundles_of(injection: &Injection) -> BTreeSet<(String, BTreeSet<Fingerprint>)> {
    injection.bundles.iter().map(|(target, cas)| (target.to_string(), fingerprints(cas))).collect()
}
