//! Turns what a pass found into a status.

use std::time::Duration;

use certshift_core::CertificateSummary;
use certshift_core::gate::{Evidence, Phase, Verdict};
use certshift_core::rotation::Plan;
use certshift_core::{Certificate, Code, Problem, duration, text};
use jiff::Timestamp;

use super::bundles;
use super::resource::{Resource, Wanted};
use super::scene::Scene;
use super::status::{Bundle, READY, Status, VERIFIED};
use certshift_kube::legacy::reason_of;

/// A Pod has this long after a write before its lagging is a problem.
const GRACE: Duration = Duration::from_secs(5);
const ROUTINE: Duration = Duration::from_secs(30);
/// For this long after a write, Pods that lag are looked at often.
const BRISK_FOR: Duration = Duration::from_secs(120);
/// Keeps the object small, however many Pods there are.
const MOST_LISTED: usize = 100;
const MOST_PROBLEMS: usize = 20;
const LONGEST_REASON: usize = 1000;

pub(super) struct Outcome {
    pub(super) scene: Scene,
    pub(super) plan: Plan,
    pub(super) phase: Phase,
    pub(super) since: Timestamp,
    pub(super) written_at: Timestamp,
    /// Oldest first.
    pub(super) authorities: Vec<Certificate>,
    /// What the bundles should hold.
    pub(super) trusted: Vec<Certificate>,
    /// Errors among them mean that it is not ready.
    pub(super) problems: Vec<Problem>,
}

impl Outcome {
    pub(super) fn requeue_after(&self, wanted: &Wanted) -> Duration {
        let is_at_rest = self.phase == Phase::Steady
            && self.plan.steps.is_empty()
            && self.problems.is_empty()
            && self.plan.consumers.iter().all(|each| each.evidence == Evidence::Current);
        let is_recent = duration::between(self.written_at, Timestamp::now()) < BRISK_FOR;
        let pace = match (is_at_rest, is_recent || self.plan.soak.is_some()) {
            (true, _) => ROUTINE,
            (false, true) => {
                (wanted.policy.soak / 10).clamp(Duration::from_millis(250), Duration::from_secs(2))
            }
            (false, false) => ROUTINE / 3,
        };
        self.plan.requeue_after.map_or(pace, |due| due.min(pace))
    }

    pub(super) fn status(self, wanted: &Wanted, resource: &Resource) -> Status {
        let record = |key, certificate| {
            CertificateSummary::new(format!("{} ({key})", wanted.secret), certificate)
        };
        let bundles = self.scene.sites.iter().map(|site| Bundle {
            name: site.to_string(),
            injected: bundles::holds(site, &self.trusted),
        });
        let mut status = Status {
            observed_generation: resource.metadata.generation,
            phase: Some(self.phase),
            since: Some(self.since),
            reason: self.plan.reason.chars().take(LONGEST_REASON).collect(),
            held_by: self.plan.held_by.iter().take(MOST_LISTED).cloned().collect(),
            leaf: self.scene.chain.first().map(|leaf| record("tls.crt", leaf)),
            authorities: self.authorities.iter().map(|ca| record("ca.crt", ca)).collect(),
            bundles: bundles.collect(),
            consumers: self.plan.consumers.clone(),
            problems: self.problems.clone(),
            conditions: resource.status.conditions.clone(),
        };
        status.consumers.sort_by_key(|verdict| std::cmp::Reverse(verdict.evidence));
        set_ready(&mut status);
        let names = wanted.services.iter().map(|each| each.name.as_str());
        let absent =
            names.filter(|name| self.scene.services.iter().all(|it| it.metadata.name != *name));
        set_verified(&mut status, &absent.collect::<Vec<_>>());
        if duration::between(self.written_at, Timestamp::now()) > GRACE {
            let lagging = status.consumers.iter().filter_map(|each| self.complaint(wanted, each));
            status.problems.extend(lagging.collect::<Vec<_>>());
        }
        status.bundles.sort_by_key(|bundle| bundle.injected);
        status.bundles.truncate(MOST_LISTED);
        status.consumers.truncate(MOST_LISTED);
        status.problems.truncate(MOST_PROBLEMS);
        status
    }

    fn complaint(
        &self,
        wanted: &Wanted,
        Verdict { name, evidence, detail }: &Verdict,
    ) -> Option<Problem> {
        let section = if wanted.is_external { "external" } else { "authority" };
        let (code, fix) = match evidence {
            Evidence::Stale => (
                Code::Stale,
                "restart it now; certshift.dev/on-change: restart on its workload does that from the next change on".to_owned(),
            ),
            Evidence::Unverified if self.plan.held_by.contains(name) => (
                Code::Unverified,
                format!(
                    "restart it now (certshift.dev/on-change: restart on its workload does that from the next \
                     change on), set certshift.dev/on-change: reload if it rereads its files, list its \
                     port in spec.services, or set spec.{section}.unverified: soak"
                ),
            ),
            _ => return None,
        };
        Some(Problem::new(code, name, detail, fix).warning())
    }
}

/// The status of one on which no work can be done. What was last known of it stays.
pub(super) fn refused(resource: &Resource, problem: Problem) -> Status {
    let mut status = if problem.code == Code::ClaimConflict {
        Status { conditions: resource.status.conditions.clone(), ..Status::default() }
    } else {
        Status { consumers: Vec::new(), held_by: Vec::new(), ..resource.status.clone() }
    };
    status.observed_generation = resource.metadata.generation;
    status.reason = format!("{} {}", problem.source, problem.message);
    status.set(READY, Some(false), &reason_of(problem.code), status.reason.clone());
    status.set(VERIFIED, None, "NotReady", "nothing is checked until it is ready".to_owned());
    status.problems = vec![problem];
    status
}

fn set_ready(status: &mut Status) {
    let error = status.problems.iter().find(|it| it.severity == certshift_core::Severity::Error);
    let (is_ready, reason, message) = match (error, status.bundles.iter().find(|it| !it.injected)) {
        (Some(error), _) => {
            (false, reason_of(error.code), format!("{} {}", error.source, error.message))
        }
        (None, Some(bundle)) => {
            (false, "NotInjected".into(), format!("{} is not written yet", bundle.name))
        }
        (None, None) if status.leaf.is_none() => {
            (false, "NotWritten".into(), "the Secret is not written yet".into())
        }
        (None, None) => {
            let bundles = text::count(status.bundles.len(), "caBundle");
            (true, "Written".into(), format!("the Secret and {bundles} are written"))
        }
    };
    status.set(READY, Some(is_ready), &reason, message);
}

fn set_verified(status: &mut Status, absent_services: &[&str]) {
    let (holds, reason, message) = match status.consumers.first() {
        None => (None, "NoConsumers", "no running Pod uses the Secret".to_owned()),
        Some(Verdict { evidence: Evidence::Current, .. }) => (
            Some(true),
            "Current",
            format!("all of {} are current", text::count(status.consumers.len(), "Pod")),
        ),
        Some(Verdict { name, evidence: Evidence::Unverified, detail }) => {
            (None, "Unverified", format!("{name} {detail}"))
        }
        Some(Verdict { name, detail, .. }) => (Some(false), "Stale", format!("{name} {detail}")),
    };
    let message = match absent_services {
        [] => message,
        names => format!("{message}; there is no Service named {}", names.join(" or ")),
    };
    status.set(VERIFIED, holds, reason, message);
}
