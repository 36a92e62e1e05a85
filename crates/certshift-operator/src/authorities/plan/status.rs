//! Turns the outcome of a plan into the authority's status.

use std::time::Duration;

use certshift_core::gate::Evidence;
use certshift_core::rotation::{self, CaStore};
use certshift_core::{CertificateSummary, Code, Problem, Severity, text};
use certshift_kube::Kind;
use certshift_kube::cluster_authority::{ClusterAuthority, ClusterAuthorityStatus, Counts};
use certshift_kube::conditions::{ConditionStatus, ConditionType, HasConditions, VerifiedReason};
use certshift_kube::events::reason_for;
use certshift_kube::objects::ObjectMetaExt;
use jiff::Timestamp;

use super::ca::Inputs;
use super::participants::Participants;
use crate::authorities::memory::Memory;
use crate::x509::to_pem;

// These limits keep the resource small, however large the cluster is.
const MAX_LISTED: usize = 100;
const MAX_PROBLEMS: usize = 20;
const MAX_TEXT_CHARS: usize = 1000;
/// Reports come in all the time during a rotation, so their sum is written only this often.
const MIN_WRITE_INTERVAL: Duration = Duration::from_secs(1);
/// A status waits this long for the first reports, so that it does not flicker at each new Pod or leader.
const MAX_STATUS_DELAY: Duration = Duration::from_secs(10);

pub(super) struct Outcome<'a> {
    pub(super) store: &'a CaStore,
    pub(super) rotation: &'a rotation::Plan,
    pub(super) participants: &'a Participants<'a>,
    pub(super) namespaces: usize,
    pub(super) has_issuer: bool,
    /// The authority's own. An error among them means that it is not ready.
    pub(super) problems: &'a [Problem],
}

pub(super) fn after_reconcile(inputs: Inputs<'_>, outcome: &Outcome<'_>) -> ClusterAuthorityStatus {
    let (resource, now) = (&inputs.observation.resource, inputs.clocks.wall());
    let Outcome { store, rotation, participants, problems, .. } = *outcome;
    let reports = || participants.reports.iter().map(|(_, report)| report);
    let mut bundles: Vec<_> = reports().flat_map(|report| &report.bundles).collect();
    bundles.sort_by_key(|bundle| bundle.injected);
    let summary = |ca| CertificateSummary::new(resource.object().to_string(), ca);
    let mut status = ClusterAuthorityStatus {
        observed_generation: resource.metadata.generation(),
        phase: Some(store.phase),
        since: Some(store.since),
        reason: cut(&rotation.reason),
        held_by: rotation.held_by.iter().take(MAX_LISTED).cloned().collect(),
        counts: counts(outcome),
        authorities: store.all().map(|ca| summary(&ca.certificate)).collect(),
        bundle: to_pem(&store.bundle()),
        bundles: bundles.into_iter().take(MAX_LISTED).cloned().collect(),
        consumers: participants
            .workloads
            .iter()
            .take(MAX_LISTED)
            .map(|it| it.verdict.clone())
            .collect(),
        problems: problems
            .iter()
            .cloned()
            .chain(first_problems(reports().flat_map(|it| &it.problems)))
            .take(MAX_PROBLEMS)
            .collect(),
        conditions: resource.status.conditions.clone(),
    };

    let (ready, reason, message) = match problems.iter().find(|it| it.severity == Severity::Error) {
        Some(problem) => (ConditionStatus::False, reason_for(problem.code), problem.summary()),
        None => {
            let message =
                format!("the CA is stored, for {}", text::count(outcome.namespaces, "namespace"));
            (ConditionStatus::True, "Stored".to_owned(), message)
        }
    };
    status.set_condition(ConditionType::Ready, ready, &reason, message, now);
    let (reason, message) = verification(&status, participants);
    status.set_condition(
        ConditionType::Verified,
        reason.status(),
        reason.as_str(),
        cut(&message),
        now,
    );
    let (isolated, reason, message) = if outcome.has_issuer {
        let message =
            "cert-manager signs any name with this CA, so name isolation needs an approver";
        (ConditionStatus::False, "NeedsApprover", message)
    } else {
        (ConditionStatus::True, "Derived", "each certificate has only names of its own namespace")
    };
    status.set_condition(ConditionType::NamesIsolated, isolated, reason, message.to_owned(), now);
    status.set_progress(now);
    status
}

/// The status of an authority that `problem` keeps from being reconciled. An API server that is
/// away or busy changes no status.
pub(crate) fn after_failure(
    resource: &ClusterAuthority,
    problem: &Problem,
    now: Timestamp,
) -> Option<ClusterAuthorityStatus> {
    let mut status = ClusterAuthorityStatus {
        observed_generation: resource.metadata.generation(),
        reason: problem.summary(),
        consumers: Vec::new(),
        held_by: Vec::new(),
        counts: Counts::default(),
        problems: vec![problem.clone()],
        ..resource.status.clone()
    };
    status.set_not_ready(problem.code, problem.summary(), now);
    (problem.code != Code::Unreachable).then_some(status)
}

/// Whether `new` is published now. What concerns the CA itself never waits.
pub(super) fn is_due(
    old: &ClusterAuthorityStatus,
    new: &ClusterAuthorityStatus,
    participants: &Participants<'_>,
    memory: &mut Memory,
    now: Duration,
) -> bool {
    let is_incomplete = !participants.unchecked.is_empty()
        || participants.workloads.iter().any(|it| it.is_unobserved);
    memory.incomplete_since = is_incomplete.then(|| memory.incomplete_since.unwrap_or(now));
    let facts = |it: &ClusterAuthorityStatus| {
        (
            it.observed_generation,
            it.phase,
            it.authorities.clone(),
            it.condition(ConditionType::Ready).map(|it| it.status),
        )
    };
    let is_due = facts(old) != facts(new)
        || (memory.incomplete_since.is_none_or(|since| now >= since + MAX_STATUS_DELAY)
            && memory.status_written_at.is_none_or(|at| now >= at + MIN_WRITE_INTERVAL));
    if is_due && old != new {
        memory.status_written_at = Some(now);
    }
    is_due || old == new
}

/// The problems of the ConfigMaps and Certificates, which have no status of certshift's.
pub(super) fn problems_of_sources(participants: &Participants<'_>) -> Vec<Problem> {
    let sources =
        participants.reports.iter().filter(|(object, _)| object.kind != Kind::ServiceCertificate);
    first_problems(sources.flat_map(|(_, report)| &report.problems))
}

/// One namespace's fault is only a warning here, unless a compromised CA is still trusted.
fn first_problems<'a>(all: impl Iterator<Item = &'a Problem>) -> Vec<Problem> {
    let is_error = |it: &Problem| it.code == Code::StillTrusts && it.severity == Severity::Error;
    let mut all: Vec<_> = all.collect();
    all.sort_by_key(|it| (!is_error(it), it.severity));
    let mut first = Vec::new();
    for problem in all {
        if first.len() < MAX_PROBLEMS {
            let problem = Problem { message: cut(&problem.message), ..problem.clone() };
            if is_error(&problem) { problem } else { problem.warning() }.add_if_new(&mut first);
        }
    }
    first
}

fn counts(Outcome { rotation, participants, namespaces, .. }: &Outcome<'_>) -> Counts {
    let pods =
        |evidence| participants.pods.iter().filter(|pod| pod.verdict.evidence == evidence).count();
    Counts {
        namespaces: *namespaces,
        certificates: participants.count - namespaces,
        held_by: rotation.held_by.len(),
        current_pods: pods(Evidence::Current),
        unverified_pods: pods(Evidence::Unverified),
        stale_pods: pods(Evidence::Stale),
    }
}

/// The reason and the message of the `Verified` condition.
fn verification(
    status: &ClusterAuthorityStatus,
    participants: &Participants<'_>,
) -> (VerifiedReason, String) {
    let worst = |evidence| {
        let verdict = status.consumers.first().filter(|it| it.evidence == evidence)?;
        Some(format!("{} {}", verdict.name, verdict.detail))
    };
    let error = |is_wanted: fn(Code) -> bool| {
        status
            .problems
            .iter()
            .find(|it| it.severity == Severity::Error && is_wanted(it.code))
            .map(Problem::summary)
    };
    let unwritten = status
        .bundles
        .first()
        .filter(|it| !it.injected)
        .map(|it| format!("{} is not written", it.name));
    let is_probing = participants.workloads.iter().find(|it| it.is_unobserved);
    let checks = [
        (VerifiedReason::Stale, worst(Evidence::Stale)),
        (VerifiedReason::StillTrusts, error(|code| code == Code::StillTrusts)),
        (VerifiedReason::Checking, participants.unchecked_hold().map(|hold| hold.to_string())),
        (
            VerifiedReason::Checking,
            is_probing.map(|it| format!("{} {}", it.verdict.name, it.verdict.detail)),
        ),
        (VerifiedReason::Unverified, worst(Evidence::Unverified)),
        (
            VerifiedReason::NotReady,
            error(|_| true).or(participants.holds().next().map(ToString::to_string)).or(unwritten),
        ),
        (
            VerifiedReason::NoConsumers,
            status.consumers.is_empty().then(|| "no running Pod uses the CA".to_owned()),
        ),
    ];
    let found = checks.into_iter().find_map(|(reason, message)| Some((reason, message?)));
    found.unwrap_or_else(|| {
        (
            VerifiedReason::Current,
            format!("all of {} are current", text::count(participants.pods.len(), "Pod")),
        )
    })
}

fn cut(text: &str) -> String {
    text.chars().take(MAX_TEXT_CHARS).collect()
}
