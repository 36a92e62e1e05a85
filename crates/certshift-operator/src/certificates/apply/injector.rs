//! Writes caBundles, and backs off from another manager that keeps reverting them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use certshift_core::{Certificate, Code, Fingerprint, Problem, text};
use certshift_kube::objects::InjectionTarget;
use certshift_kube::patch::JsonPatch;
use certshift_kube::{ApiClient, ObjectRef};

use crate::certificates::plan::own_ca::BundleState;
use crate::certificates::x509::{are_same, fingerprints, to_pem};
use crate::reconcile::ReconcileError;

/// This many reverts are repaired at once, since a `helm upgrade` may well make one.
const REVERTS_BEFORE_BACKOFF: u32 = 2;
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// Reverts are forgotten once a caBundle has stood for this long. GitOps tools apply every ten minutes.
const FORGET_REVERTS_AFTER: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub(crate) struct Injector {
    last_writes: BTreeMap<ObjectRef, LastWrite>,
}

pub(crate) struct InjectionResult {
    pub(crate) has_written: bool,
    pub(crate) bundles: BundleState,
    pub(crate) problems: Vec<Problem>,
}

/// What was last written to one object. If the same CAs must be written again, another tool has
/// reverted them.
struct LastWrite {
    uid: String,
    targets: BTreeSet<String>,
    authorities: BTreeSet<Fingerprint>,
    at: Instant,
    reverts: u32,
    reverted_by: Option<String>,
}

impl Injector {
    /// Makes one patch for each object, which touches nothing but the caBundles that differ.
    pub(crate) async fn inject(
        &mut self,
        client: &ApiClient,
        targets: &[InjectionTarget],
        authorities: &[Certificate],
    ) -> Result<InjectionResult, ReconcileError> {
        self.last_writes.retain(|object, write| {
            write.is_recent()
                && targets.iter().any(|target| target.object == *object && target.uid == write.uid)
        });
        let (wanted, pem) = (fingerprints(authorities), to_pem(authorities));
        let differing: Vec<_> =
            targets.iter().filter(|target| !are_same(&target.authorities(), authorities)).collect();
        let mut result = InjectionResult {
            has_written: false,
            bundles: BundleState::Complete,
            problems: Vec::new(),
        };
        for group in differing.chunk_by(|a, b| a.object == b.object) {
            let Some(InjectionTarget { object, uid, other_manager, .. }) = group.first() else {
                continue;
            };
            let names: BTreeSet<_> = group.iter().map(ToString::to_string).collect();
            let last = self.last_writes.get(object);
            let reverted =
                last.filter(|last| last.authorities == wanted && !last.targets.is_disjoint(&names));
            if reverted.is_some_and(|last| last.at.elapsed() < last.backoff()) {
                result.bundles = BundleState::Lagging;
                continue;
            }
            let patch = group
                .iter()
                .fold(JsonPatch::default(), |patch, target| target.add_injection(patch, &pem));
            match client.json_patch(object, patch).await {
                Ok(()) => {
                    tracing::info!(
                        "{object}: caBundle now holds {}",
                        text::count(authorities.len(), "CA")
                    );
                    let write = LastWrite {
                        uid: uid.clone(),
                        targets: names,
                        authorities: wanted.clone(),
                        at: Instant::now(),
                        reverts: last.map_or(0, |last| last.reverts)
                            + u32::from(reverted.is_some()),
                        reverted_by: match reverted {
                            Some(_) => other_manager.clone(),
                            None => last.and_then(|last| last.reverted_by.clone()),
                        },
                    };
                    self.last_writes.insert(object.clone(), write);
                    result.has_written = true;
                }
                Err(error) if error.is_conflict() || error.is_not_found() => {
                    return Err(ReconcileError::Conflict);
                }
                Err(error) => {
                    result.bundles = BundleState::Lagging;
                    result.problems.push(error.into());
                }
            }
        }
        Ok(result)
    }

    /// A warning for each object whose caBundle keeps being reverted.
    pub(crate) fn conflicts(&self) -> impl Iterator<Item = Problem> {
        let contested = self
            .last_writes
            .iter()
            .filter(|(_, write)| write.reverts > REVERTS_BEFORE_BACKOFF && write.is_recent());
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
}

impl LastWrite {
    fn is_recent(&self) -> bool {
        self.at.elapsed() < FORGET_REVERTS_AFTER
    }

    fn backoff(&self) -> Duration {
        let doublings = self.reverts.checked_sub(REVERTS_BEFORE_BACKOFF + 1);
        doublings.map_or(Duration::ZERO, |count| {
            (Duration::from_secs(2) * 2u32.pow(count.min(8))).min(MAX_BACKOFF)
        })
    }
}
