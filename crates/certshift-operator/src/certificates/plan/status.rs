//! Turns the outcome of a plan into the resource's status.

use std::collections::BTreeMap;

use certshift_core::gate::{Evidence, Verdict};
use certshift_core::{Certificate, CertificateSummary, Code, Problem, Severity, rotation, text};
use certshift_kube::ObjectRef;
use certshift_kube::conditions::{ConditionStatus, ConditionType, HasConditions, VerifiedReason};
use certshift_kube::events::reason_for;
use certshift_kube::objects::{ObjectMetaExt, ServiceExt};
use certshift_kube::service_certificate::{ServiceCertificate, ServiceCertificateStatus};
use jiff::Timestamp;

use super::bundles::Bundles;
use super::inputs::Inputs;
use crate::certificates::observation::{Observation, Target};
use crate::pod_evidence::{PodEvidence, PodsEvidence, TrustState};

// These limits keep the resource small, however many Pods there are.
const MAX_LISTED: usize = 100;
const MAX_PROBLEMS: usize = 20;
const MAX_REASON_CHARS: usize = 1000;

pub(super) struct Outcome<'a> {
    pub(super) trust: &'a TrustState,
    pub(super) bundles: &'a Bundles<'a>,
    pub(super) pods: &'a PodsEvidence<'a>,
    pub(super) rotation: &'a rotation::Plan,
    /// An error among them means that the certificate is not ready.
    pub(super) problems: Vec<Problem>,
    /// The problems of the Pods.
    pub(super) advice: Vec<Problem>,
}

pub(super) fn after_reconcile(
    inputs: Inputs<'_>,
    outcome: Outcome<'_>,
) -> ServiceCertificateStatus {
    let Inputs { observation, spec, .. } = inputs;
    let Outcome { trust, bundles, pods, rotation, problems, advice } = outcome;
    let ca_summary = |ca: &Certificate| match spec
        .shared
        .as_ref()
        .filter(|it| it.store.find(ca.fingerprint()).is_some())
    {
        Some(shared) => CertificateSummary::new(shared.object().to_string(), ca),
        // The issuer may have removed a CA that Pods still need, which only certshift remembers.
        None if spec.is_external
            && !observation.secret.as_ref().is_some_and(|it| it.cas.contains(ca)) =>
        {
            CertificateSummary::new(observation.resource.object().to_string(), ca)
        }
        None => summary(&spec.secret, "ca.crt", ca),
    };
    let mut status = ServiceCertificateStatus {
        observed_generation: observation.resource.metadata.generation(),
        phase: Some(trust.phase()),
        since: Some(trust.since),
        reason: rotation.reason.chars().take(MAX_REASON_CHARS).collect(),
        held_by: rotation.held_by.iter().take(MAX_LISTED).cloned().collect(),
        services: spec.services.iter().map(|service| service.name.clone()).collect(),
        authority: observation.resource.authority_name().map(str::to_owned),
        leaf: observation.leaf().map(|leaf| summary(&spec.secret, "tls.crt", leaf)),
        authorities: trust.authorities.iter().map(ca_summary).collect(),
        bundles: bundles.statuses(&trust.trusted),
        consumers: verdicts(rotation, pods),
        problems,
        conditions: observation.resource.status.conditions.clone(),
    };
    let (reason, message) = readiness(observation, &status);
    let ready = if reason == WRITTEN { ConditionStatus::True } else { ConditionStatus::False };
    status.set_condition(ConditionType::Ready, ready, &reason, message, inputs.wall());
    let (reason, message) = match verification(inputs, &status, bundles, pods, &advice) {
        (VerifiedReason::Current, message) if ready != ConditionStatus::True => {
            (VerifiedReason::NotReady, format!("it is not ready, although {message}"))
        }
        found => found,
    };
    status.set_condition(
        ConditionType::Verified,
        reason.status(),
        reason.as_str(),
        message,
        inputs.wall(),
    );
    status.set_progress(inputs.wall());

    status.problems.extend(advice);
    status.problems.sort_by_key(|problem| problem.severity);
    status.problems.truncate(MAX_PROBLEMS);
    status.bundles.sort_by_key(|bundle| bundle.injected);
    status.bundles.truncate(MAX_LISTED);
    status.consumers.truncate(MAX_LISTED);
    status
}

/// Whether `new` differs from `old` in more than what is known of the Pods.
pub(super) fn has_news(old: &ServiceCertificateStatus, new: &ServiceCertificateStatus) -> bool {
    let facts = |it: &ServiceCertificateStatus| {
        (
            it.observed_generation,
            it.phase,
            it.leaf.clone(),
            it.authorities.clone(),
            it.bundles.clone(),
        )
    };
    let is_ready =
        |it: &ServiceCertificateStatus| it.condition(ConditionType::Ready).map(|it| it.status);
    facts(old) != facts(new) || is_ready(old) != is_ready(new)
}

/// The status of a resource that `problem` keeps from being reconciled. It shows the leaf that is in
/// the Secret now, whoever wrote that.
pub(super) fn after_failure(
    observation: &Observation<'_>,
    problem: Problem,
    now: Timestamp,
) -> ServiceCertificateStatus {
    let resource = &observation.resource;
    let last = resource.status.clone();
    // A resource that has lost its claim must not show the winner's certificate as its own.
    let status = if problem.code == Code::ClaimConflict {
        ServiceCertificateStatus {
            conditions: last.conditions,
            ..ServiceCertificateStatus::default()
        }
    } else {
        let leaf = observation.leaf().map(|leaf| summary(&resource.secret(), "tls.crt", leaf));
        ServiceCertificateStatus { leaf, ..last }
    };
    not_ready(resource, status, problem, now)
}

/// The same after a failed read. An API server that is away or busy changes no status.
pub(crate) fn after_read_failure(
    resource: &ServiceCertificate,
    problem: &Problem,
    now: Timestamp,
) -> Option<ServiceCertificateStatus> {
    (problem.code != Code::Unreachable)
        .then(|| not_ready(resource, resource.status.clone(), problem.clone(), now))
}

fn not_ready(
    resource: &ServiceCertificate,
    last: ServiceCertificateStatus,
    problem: Problem,
    now: Timestamp,
) -> ServiceCertificateStatus {
    let mut status = ServiceCertificateStatus {
        observed_generation: resource.metadata.generation(),
        reason: format!("{} {}", problem.source, problem.message),
        consumers: Vec::new(),
        held_by: Vec::new(),
        ..last
    };
    status.set_not_ready(problem.code, status.reason.clone(), now);
    status.problems = vec![problem];
    status
}

fn summary(secret: &ObjectRef, key: &str, certificate: &Certificate) -> CertificateSummary {
    CertificateSummary::new(format!("{secret} ({key})"), certificate)
}

/// The worst come first, and among the current ones those that still trust a retired CA.
fn verdicts(rotation: &rotation::Plan, pods: &PodsEvidence<'_>) -> Vec<Verdict> {
    let accepted: BTreeMap<_, _> =
        pods.pods.iter().filter_map(|pod| Some((&pod.verdict()?.name, &pod.accepted))).collect();
    let mut verdicts = rotation.consumers.clone();
    for verdict in &mut verdicts {
        accepted.get(&verdict.name).inspect(|accepted| accepted.note_in(verdict));
    }
    verdicts.sort_by_key(|it| std::cmp::Reverse((it.evidence, !it.still_trusts.is_empty())));
    verdicts
}

const WRITTEN: &str = "Written";

/// The reason and the message of the `Ready` condition.
fn readiness(observation: &Observation<'_>, status: &ServiceCertificateStatus) -> (String, String) {
    let error = status.problems.iter().find(|problem| problem.severity == Severity::Error);
    let was_ready = observation.resource.status.condition(ConditionType::Ready);
    let was_ready = was_ready.is_some_and(|ready| ready.status == ConditionStatus::True);
    // A watch that is briefly down changes nothing, but one that never was up has shown no caBundle.
    let gap = observation.target_gaps.first().filter(|_| !was_ready);
    let (reason, message) = if let Some(problem) = error.or(gap) {
        return (reason_for(problem.code), format!("{} {}", problem.source, problem.message));
    } else if let Some(bundle) = status.bundles.iter().find(|bundle| !bundle.injected) {
        ("NotInjected", format!("{} is not written yet", bundle.name))
    } else if status.leaf.is_none() {
        ("NotWritten", "the Secret is not written yet".to_owned())
    } else {
        (
            WRITTEN,
            format!("the Secret and {} are written", text::count(status.bundles.len(), "caBundle")),
        )
    };
    (reason.to_owned(), message)
}

/// The reason and the message of the `Verified` condition. The worst consumer must come first.
fn verification(
    inputs: Inputs<'_>,
    status: &ServiceCertificateStatus,
    bundles: &Bundles<'_>,
    pods: &PodsEvidence<'_>,
    advice: &[Problem],
) -> (VerifiedReason, String) {
    let Inputs { observation, spec, .. } = inputs;
    let compromised =
        advice.iter().find(|it| it.code == Code::StillTrusts && it.severity == Severity::Error);
    let (reason, mut message) = match status.consumers.first() {
        None => (VerifiedReason::NoConsumers, "no running Pod uses the Secret".to_owned()),
        Some(Verdict { name, evidence, detail, .. }) => match (evidence, compromised) {
            (Evidence::Stale, _) => (VerifiedReason::Stale, format!("{name} {detail}")),
            (_, Some(problem)) => (VerifiedReason::StillTrusts, problem.summary()),
            (Evidence::Unverified, None) => {
                (VerifiedReason::Unverified, format!("{name} {detail}"))
            }
            (Evidence::Current, None) => match unanswered_port(observation, bundles, pods) {
                Some(message) => (VerifiedReason::NoEndpoints, message),
                None => (
                    VerifiedReason::Current,
                    format!("all of {} are current", text::count(status.consumers.len(), "Pod")),
                ),
            },
        },
    };
    let names = spec.services.iter().map(|each| each.name.as_str());
    let missing: Vec<_> = names
        .filter(|name| observation.services.iter().all(|it| it.object.name != *name))
        .collect();
    if !missing.is_empty() {
        message += &format!("; there is no Service named {}", missing.join(" or "));
    }
    (reason, message)
}

/// A port at which no handshake has shown anything. A Pod that is still starting holds no rotation,
/// but it verifies nothing either.
fn unanswered_port(
    observation: &Observation<'_>,
    bundles: &Bundles<'_>,
    pods: &PodsEvidence<'_>,
) -> Option<String> {
    let consumers = || pods.pods.iter().filter(|it| it.verdict().is_some());
    let answers = |it: &PodEvidence<'_>, port: &u16| {
        it.probe.and_then(|probe| probe.answers.get(port)?.chain()).is_some()
    };
    let is_answered = |target: &Target| {
        let Some((service, port)) = target.field.service() else { return true };
        let Some(service) = observation.service(service) else { return false };
        let mut behind = consumers().filter(|it| service.selects(it.pod));
        behind.any(|it| service.target_port(port, it.pod).is_some_and(|port| answers(it, &port)))
    };
    if let Some(Target { field, .. }) = bundles.managed.iter().find(|it| !is_answered(it)) {
        return Some(format!("no running Pod answers at the port that {field} calls"));
    }
    let mut ports = BTreeMap::<_, bool>::new();
    for it in consumers() {
        for (number, port) in &it.ports {
            *ports.entry((&port.server_name, number)).or_default() |= answers(it, number);
        }
    }
    let ((name, number), _) = ports.into_iter().find(|(_, is_answered)| !is_answered)?;
    Some(format!("no Pod of {name} answers at port {number}"))
}
