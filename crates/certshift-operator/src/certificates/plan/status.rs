//! Turns the outcome of a reconcile into the resource's status, and the time of the next reconcile.

use std::time::Duration;

use certshift_core::gate::{Evidence, Phase, Verdict};
use certshift_core::{CertificateSummary, Code, Problem, Severity, duration, text};
use certshift_kube::events::reason_for;
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::service_certificate::{
    BundleStatus, ConditionStatus, ConditionType, ServiceCertificate, ServiceCertificateStatus,
    VerifiedReason,
};
use jiff::Timestamp;

use crate::certificates::outcome::ReconcileOutcome;
use crate::certificates::spec::ResolvedSpec;
use crate::certificates::x509::are_same;

/// A Pod has this long after a write of the Secret before its lagging is a problem.
const RELOAD_GRACE: Duration = Duration::from_secs(5);
/// No watch shows what a Pod serves, so Pods are probed this often even when all is well.
const RESYNC_INTERVAL: Duration = Duration::from_secs(30);
/// For this long after a write of the Secret, Pods that lag are probed often.
const FAST_PROBING_TIME: Duration = Duration::from_secs(120);
// These limits keep the resource small, however many Pods there are.
const MAX_LISTED: usize = 100;
const MAX_PROBLEMS: usize = 20;
const MAX_REASON_CHARS: usize = 1000;

pub(crate) fn requeue_after(
    spec: &ResolvedSpec,
    outcome: &ReconcileOutcome,
    now: Timestamp,
) -> Duration {
    let plan = &outcome.plan;
    let is_at_rest = outcome.phase == Phase::Steady
        && plan.steps.is_empty()
        && outcome.problems.is_empty()
        && plan.consumers.iter().all(|verdict| verdict.evidence == Evidence::Current);
    let was_just_written = duration::between(outcome.secret_written_at, now) < FAST_PROBING_TIME;
    let interval = if is_at_rest {
        RESYNC_INTERVAL
    } else if was_just_written || (plan.soak.is_some() && !spec.is_external) {
        (spec.policy.soak / 10).clamp(Duration::from_millis(250), Duration::from_secs(2))
    } else {
        RESYNC_INTERVAL / 3
    };
    plan.requeue_after.map_or(interval, |due| due.min(interval))
}

pub(crate) fn after_reconcile(
    resource: &ServiceCertificate,
    spec: &ResolvedSpec,
    outcome: &ReconcileOutcome,
    now: Timestamp,
) -> ServiceCertificateStatus {
    let ReconcileOutcome { observation, plan, .. } = outcome;
    let summary =
        |key, certificate| CertificateSummary::new(format!("{} ({key})", spec.secret), certificate);
    let bundles = observation.targets.iter().map(|target| BundleStatus {
        name: target.to_string(),
        injected: are_same(&target.authorities(), &outcome.trusted),
    });
    let mut status = ServiceCertificateStatus {
        observed_generation: resource.metadata.generation(),
        phase: Some(outcome.phase),
        since: Some(outcome.phase_since),
        reason: plan.reason.chars().take(MAX_REASON_CHARS).collect(),
        held_by: plan.held_by.iter().take(MAX_LISTED).cloned().collect(),
        leaf: observation.leaf().map(|leaf| summary("tls.crt", leaf)),
        authorities: outcome.authorities.iter().map(|ca| summary("ca.crt", ca)).collect(),
        bundles: bundles.collect(),
        consumers: plan.consumers.clone(),
        problems: outcome.problems.clone(),
        conditions: resource.status.conditions.clone(),
    };
    status.consumers.sort_by_key(|verdict| std::cmp::Reverse(verdict.evidence));
    set_ready(&mut status, now);
    let names = spec.services.iter().map(|each| each.name.as_str());
    let missing_services: Vec<_> = names
        .filter(|name| observation.services.iter().all(|it| it.metadata.name() != *name))
        .collect();
    set_verified(&mut status, &missing_services, now);
    if duration::between(outcome.secret_written_at, now) > RELOAD_GRACE {
        status.problems.extend(
            status.consumers.iter().filter_map(|verdict| lagging_pod(spec, &plan.held_by, verdict)),
        );
    }
    status.bundles.sort_by_key(|bundle| bundle.injected);
    status.bundles.truncate(MAX_LISTED);
    status.consumers.truncate(MAX_LISTED);
    status.problems.truncate(MAX_PROBLEMS);
    status
}

/// The status of a resource that `problem` keeps from being reconciled. What was last known stays.
pub(crate) fn after_failure(
    resource: &ServiceCertificate,
    problem: Problem,
    now: Timestamp,
) -> ServiceCertificateStatus {
    let last = resource.status.clone();
    // A resource that has lost its claim must not show the winner's certificate as its own.
    let mut status = if problem.code == Code::ClaimConflict {
        ServiceCertificateStatus {
            conditions: last.conditions,
            ..ServiceCertificateStatus::default()
        }
    } else {
        ServiceCertificateStatus { consumers: Vec::new(), held_by: Vec::new(), ..last }
    };
    status.observed_generation = resource.metadata.generation();
    status.reason = format!("{} {}", problem.source, problem.message);
    status.set_condition(
        ConditionType::Ready,
        ConditionStatus::False,
        &reason_for(problem.code),
        status.reason.clone(),
        now,
    );
    let (reason, message) =
        (VerifiedReason::NotReady, "nothing is checked until it is ready".to_owned());
    status.set_condition(ConditionType::Verified, reason.status(), reason.as_str(), message, now);
    status.problems = vec![problem];
    status
}

fn set_ready(status: &mut ServiceCertificateStatus, now: Timestamp) {
    let error = status.problems.iter().find(|problem| problem.severity == Severity::Error);
    let not_ready = match (error, status.bundles.iter().find(|bundle| !bundle.injected)) {
        (Some(error), _) => {
            Some((reason_for(error.code), format!("{} {}", error.source, error.message)))
        }
        (None, Some(bundle)) => {
            Some(("NotInjected".to_owned(), format!("{} is not written yet", bundle.name)))
        }
        (None, None) if status.leaf.is_none() => {
            Some(("NotWritten".to_owned(), "the Secret is not written yet".to_owned()))
        }
        (None, None) => None,
    };
    match not_ready {
        Some((reason, message)) => status.set_condition(
            ConditionType::Ready,
            ConditionStatus::False,
            &reason,
            message,
            now,
        ),
        None => {
            let message = format!(
                "the Secret and {} are written",
                text::count(status.bundles.len(), "caBundle")
            );
            status.set_condition(
                ConditionType::Ready,
                ConditionStatus::True,
                "Written",
                message,
                now,
            );
        }
    }
}

/// The consumers of `status` must be sorted with the worst first.
fn set_verified(status: &mut ServiceCertificateStatus, missing_services: &[&str], now: Timestamp) {
    let (reason, mut message) = match status.consumers.first() {
        None => (VerifiedReason::NoConsumers, "no running Pod uses the Secret".to_owned()),
        Some(Verdict { name, evidence, detail }) => match evidence {
            Evidence::Current => (
                VerifiedReason::Current,
                format!("all of {} are current", text::count(status.consumers.len(), "Pod")),
            ),
            Evidence::Unverified => (VerifiedReason::Unverified, format!("{name} {detail}")),
            Evidence::Stale => (VerifiedReason::Stale, format!("{name} {detail}")),
        },
    };
    if !missing_services.is_empty() {
        message += &format!("; there is no Service named {}", missing_services.join(" or "));
    }
    status.set_condition(ConditionType::Verified, reason.status(), reason.as_str(), message, now);
}

/// A stale Pod is always a problem, and an unverified one only while it holds the rotation.
fn lagging_pod(spec: &ResolvedSpec, held_by: &[String], verdict: &Verdict) -> Option<Problem> {
    let section = if spec.is_external { "external" } else { "authority" };
    let (code, fix) = match verdict.evidence {
        Evidence::Stale => (
            Code::Stale,
            "restart it now; certshift.dev/on-change: restart on its workload does that from the next change on".to_owned(),
        ),
        Evidence::Unverified if held_by.contains(&verdict.name) => (
            Code::Unverified,
            format!(
                "restart it now (certshift.dev/on-change: restart on its workload does that from the next \
                 change on), set certshift.dev/on-change: reload if it rereads its files, list its \
                 port in spec.services, or set spec.{section}.unverified: soak"
            ),
        ),
        _ => return None,
    };
    Some(Problem::new(code, &verdict.name, &verdict.detail, fix).warning())
}
