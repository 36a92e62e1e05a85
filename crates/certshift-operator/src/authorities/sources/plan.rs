//! The one function that decides everything about a source, and judges its Pods.

use std::collections::BTreeMap;
use std::time::Duration;

use certshift_core::gate::{Evidence, Phase, UnverifiedPolicy};
use certshift_core::{Problem, Usage};
use certshift_kube::Kind;

use super::observation::{BundleUpdate, Content, FOREIGN_READ_INTERVAL, Findings, Observation};
use super::{bundle, issued};
use crate::clocks::Clocks;
use crate::delivery::CertificateNeeds;
use crate::pod_evidence::refresh::PodAnnotations;
use crate::pod_evidence::{
    Inquiry, PlanSettings, PlannedInquiry, PodInputs, PodsEvidence, PodsMemory, SourceRole,
    TrustState, advice, do_all_await, needs, refresh,
};
use crate::reconcile::Refusals;
use crate::shared_ca::{PodReport, Report};

/// At rest, a plan is made this often.
const MAX_REQUEUE: Duration = Duration::from_secs(30);
/// No watch shows that another has recovered.
const REQUEUE_WITH_GAPS: Duration = Duration::from_secs(1);

pub(super) struct Plan {
    pub(super) step: Option<Step>,
    pub(super) report: Report,
    pub(super) inquiry: Inquiry,
    pub(super) needs: Option<CertificateNeeds>,
    pub(super) memory: Memory,
    pub(super) requeue_after: Duration,
}

pub(super) enum Step {
    WriteBundle(Box<BundleUpdate>),
    AnnotatePods(PodAnnotations),
}

impl Step {
    /// Words that follow "would", for a dry run.
    pub(super) fn describe(&self) -> String {
        match self {
            Self::WriteBundle(_) => "write the CAs".to_owned(),
            Self::AnnotatePods(_) => "update the volumes of its Pods".to_owned(),
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Memory {
    pods: PodsMemory,
    issued: issued::LastSeen,
    pub(super) refusals: Refusals,
}

pub(super) fn plan(
    observation: &Observation<'_>,
    memory: &Memory,
    settings: &PlanSettings,
    clocks: Clocks,
) -> Plan {
    let (source, now) = (&observation.source, clocks.monotonic);
    let Findings { trust, write, holds, bundle, leaf, problems } = match &observation.content {
        Content::Bundle(stored) => bundle::decide(observation, stored.as_deref(), clocks.wall()),
        Content::Issued(secret) => issued::decide(observation, secret, &memory.issued),
    };
    let is_foreign = matches!(&observation.content, Content::Bundle(Some(it)) if it.owner.as_ref() != Some(&observation.ca.name));
    let record = trust.as_ref().map(|it| it.record.clone());
    let was_awaited = observation.content.metadata().is_none()
        && do_all_await(source, &observation.pods, &observation.pod_gaps);
    let mut plan = Plan {
        step: None,
        report: Report {
            holds,
            bundles: bundle.into_iter().collect(),
            leaf,
            problems,
            ..Report::empty(&observation.ca)
        },
        inquiry: Inquiry::default(),
        needs: None,
        memory: Memory { issued: issued::LastSeen { record, was_awaited }, ..memory.clone() },
        requeue_after: if is_foreign { FOREIGN_READ_INTERVAL } else { MAX_REQUEUE },
    };
    if let Some(update) = write {
        plan.report.problems.extend(memory.refusals.problem(source));
        match memory.refusals.retry_at(source, now) {
            Some(time) => plan.requeue_after = time - now,
            None => plan.step = Some(Step::WriteBundle(Box::new(update))),
        }
    }
    if let Some(trust) = &trust {
        judge_pods(observation, pod_inputs(observation, settings, clocks), trust, &mut plan);
    }
    plan
}

fn judge_pods(
    observation: &Observation<'_>,
    inputs: PodInputs<'_>,
    trust: &TrustState,
    plan: &mut Plan,
) {
    let (Observation { ca, source, content, pod_gaps, .. }, now) = (observation, inputs.now());
    let (memory, report) = (&mut plan.memory.pods, &mut plan.report);
    let issued = if let Content::Issued(issued) = content { Some(issued) } else { None };
    refresh::track(inputs, trust, memory);
    let ports_of = |pod: &_| issued.map_or_else(BTreeMap::new, |it| issued::ports_of(it, pod));
    let pods = PodsEvidence::of(inputs, trust, ports_of, memory);
    pods.note_lagging(memory, now);
    let inquiry = PlannedInquiry::of(inputs, trust, &pods, ca.gate, memory);

    report.pods = PodReport::all(&pods);
    report.fresh_for.take_if(|_| !inquiry.is_evidence_fresh);
    report.note_gaps(source, pod_gaps);
    let may_hold = trust.phase() != Phase::Steady && ca.policy.unverified == UnverifiedPolicy::Hold;
    let unverified =
        report.pods.iter().filter(|pod| may_hold && pod.verdict.evidence == Evidence::Unverified);
    let held_by: Vec<_> = unverified.map(|pod| pod.verdict.name.clone()).collect();
    let advice = advice::for_pods(inputs, trust, &pods, &held_by, memory);
    report.problems.extend(advice.problems);
    if issued.is_some() {
        issued::check_mounts(observation, report);
    }

    let mut next_due = inquiry.next_due.min(advice.next_due);
    if plan.step.is_none() {
        let refresh = refresh::plan(inputs, trust, memory);
        // It is only a warning, because the kubelet updates the volumes by itself within a minute or so.
        let refusal = plan.memory.refusals.problem(&Kind::Pod.all_in(&source.namespace));
        report.problems.extend(refusal.filter(|_| refresh.is_wanted).map(Problem::warning));
        (plan.step, next_due) =
            (refresh.step.map(Step::AnnotatePods), next_due.min(refresh.next_due));
    }
    plan.needs =
        issued.is_none_or(|it| !it.is_claimed).then(|| needs::of(inputs, trust, &pods, memory));
    plan.inquiry = inquiry.inquiry;
    let longest = if report.is_complete { plan.requeue_after } else { REQUEUE_WITH_GAPS };
    plan.requeue_after = longest.min(next_due.saturating_sub(now));
}

fn pod_inputs<'a>(
    observation: &'a Observation<'_>,
    settings: &'a PlanSettings,
    clocks: Clocks,
) -> PodInputs<'a> {
    let chain = observation.content.chain();
    PodInputs {
        source: &observation.source,
        role: match observation.content {
            Content::Bundle(_) => SourceRole::Bundle,
            Content::Issued(_) => SourceRole::CertManager,
        },
        metadata: observation.content.metadata(),
        chain,
        // cert-manager's default leaf lists no usage, and so has all.
        is_for_clients: chain.first().is_some_and(|leaf| leaf.usages() != [Usage::Server]),
        shares_trust: true,
        pods: &observation.pods,
        gaps: &observation.pod_gaps,
        facts: observation.pod_facts,
        restart_stamps: &observation.restart_stamps,
        soak: observation.ca.policy.soak,
        settings,
        clocks,
    }
}
