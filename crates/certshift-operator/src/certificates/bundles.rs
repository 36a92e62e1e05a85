//! Writes caBundles, and backs off from a manager that keeps undoing that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use certshift_core::{Certificate, Code, Fingerprint, Problem, text};

use super::written::ids;
use crate::workers::Failure;
use certshift_kube::legacy::api::{Cluster, ObjectRef};
use certshift_kube::legacy::objects::{Site, encode_data};

/// So many reverts are mended at once: a `helm upgrade` may well make one.
const FREE_REVERTS: u32 = 2;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A contest is over when a bundle has stood for this long. GitOps tools apply every ten minutes.
const TRUCE: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub(super) struct Injector {
    last_writes: BTreeMap<ObjectRef, Write>,
}

struct Write {
    uid: String,
    entries: BTreeSet<String>,
    authorities: BTreeSet<Fingerprint>,
    at: Instant,
    reverts: u32,
    rival: Option<String>,
}

#[derive(Default)]
pub(super) struct Injection {
    pub(super) has_written: bool,
    /// Whether some bundle still differs.
    pub(super) is_partial: bool,
    pub(super) problems: Vec<Problem>,
}

impl Injector {
    /// One patch for each object, which touches nothing but the caBundles that differ.
    pub(super) async fn inject(
        &mut self,
        cluster: &Cluster,
        sites: &[Site],
        authorities: &[Certificate],
    ) -> Result<Injection, Failure> {
        self.last_writes.retain(|object, write| {
            write.at.elapsed() < TRUCE
                && sites.iter().any(|it| it.object == *object && it.uid == write.uid)
        });
        let (wanted, bundle) = (ids(authorities), encode_data(pem(authorities)));
        let differing: Vec<_> = sites.iter().filter(|site| !holds(site, authorities)).collect();
        let mut injection = Injection::default();
        for group in differing.chunk_by(|a, b| a.object == b.object) {
            let Some(Site { object, uid, other_manager, .. }) = group.first() else { continue };
            let entries: BTreeSet<_> = group.iter().map(ToString::to_string).collect();
            let last = self.last_writes.get(object);
            let is_revert = last.is_some_and(|last| {
                last.authorities == wanted && !last.entries.is_disjoint(&entries)
            });
            if is_revert && last.is_some_and(|last| last.at.elapsed() < last.pause()) {
                injection.is_partial = true;
                continue;
            }
            let operations = group.iter().flat_map(|site| site.injection(&bundle)).collect();
            match cluster.json_patch(object, &operations).await {
                Ok(()) => {
                    tracing::info!(
                        "{object}: caBundle now holds {}",
                        text::count(authorities.len(), "CA")
                    );
                    let reverts = last.map_or(0, |last| last.reverts) + u32::from(is_revert);
                    let rival = if is_revert {
                        other_manager.clone()
                    } else {
                        last.and_then(|last| last.rival.clone())
                    };
                    let write = Write {
                        uid: uid.clone(),
                        entries,
                        authorities: wanted.clone(),
                        at: Instant::now(),
                        reverts,
                        rival,
                    };
                    self.last_writes.insert(object.clone(), write);
                    injection.has_written = true;
                }
                Err(error) if error.is_lost_race() || error.is_not_found() => {
                    return Err(Failure::LostRace);
                }
                Err(error) => {
                    injection.is_partial = true;
                    injection.problems.push(error.into());
                }
            }
        }
        Ok(injection)
    }

    pub(super) fn contests(&self) -> impl Iterator<Item = Problem> {
        let is_contested =
            |write: &Write| write.reverts > FREE_REVERTS && write.at.elapsed() < TRUCE;
        self.last_writes.iter().filter(move |(_, write)| is_contested(write)).map(
            |(object, write)| {
                let rival = write.rival.as_deref().unwrap_or("another manager");
                let message = format!(
                    "has its caBundle reverted again and again by {rival}, so certshift backs off"
                );
                let fix = format!(
                    "take caBundle out of what {rival} applies, even if it is empty there; \
                 if that is another injector, turn it off"
                );
                Problem::new(Code::FieldConflict, object, message, fix)
            },
        )
    }
}

impl Write {
    fn pause(&self) -> Duration {
        let beyond = self.reverts.checked_sub(FREE_REVERTS + 1);
        beyond.map_or(Duration::ZERO, |n| {
            (Duration::from_secs(2) * 2u32.pow(n.min(8))).min(LONGEST_PAUSE)
        })
    }
}

pub(super) fn holds(site: &Site, authorities: &[Certificate]) -> bool {
    ids(&site.authorities()) == ids(authorities)
}

/// Encoded afresh, so that nothing but certificates can reach a bundle.
pub(super) fn pem(certificates: &[Certificate]) -> String {
    certificates.iter().map(Certificate::to_pem).collect()
}
