//! The one function that decides everything about a `ServiceCertificate`.

use std::time::Duration;

use certshift_core::{Code, Problem, duration};
use certshift_kube::Kind;
use certshift_kube::service_certificate::ServiceCertificateStatus;

use super::bundles::Bundles;
use super::external::ExternalIssuer;
use super::inputs::{Decided, GateInputs, Inputs, Writes};
use super::member::Member;
use super::member_report::{self, Findings};
use super::own_ca::OwnCa;
use super::ownership::PriorState;
use super::ports::ports_of;
use super::schedule::Schedule;
use super::status::{self, Outcome};
use super::{adoption_losses, claims, immutable, leaf_problems};
use crate::certificates::memory::Memory;
use crate::certificates::observation::Observation;
use crate::certificates::spec::ResolvedSpec;
use crate::certificates::step::Step;
use crate::clocks::Clocks;
use crate::delivery::{CertificateNeeds, DeliverableVersion};
use crate::pod_evidence::{
    Inquiry, PlanSettings, PlannedInquiry, PodInputs, PodsEvidence, TrustState, advice, needs,
    refresh,
};
use crate::shared_ca::{AuthorityView, Report};
use certshift_kube::objects::ObjectMetaExt;

/// At rest, a plan is made this often. That costs no request.
const MAX_REQUEUE: Duration = Duration::from_secs(30);
const REQUEUE_AFTER_PROBLEM: Duration = Duration::from_secs(10);
/// No watch shows that another has recovered.
const REQUEUE_WITH_GAPS: Duration = Duration::from_secs(1);
/// A status waits this long for the first probes, so that it does not flicker at each new Pod or leader.
const MAX_STATUS_DELAY: Duration = Duration::from_secs(10);
/// A resource is often applied together with its authority and its namespace's label.
const AUTHORITY_GRACE: Duration = Duration::from_secs(3);

pub(crate) struct Plan {
    /// They are carried out in order, up to the first that fails.
    pub(crate) steps: Vec<Step>,
    /// This is `None` while it would only say that something is about to be known.
    pub(crate) status: Option<ServiceCertificateStatus>,
    pub(crate) inquiry: Inquiry,
    /// This is `None` if the Secret is another resource's.
    pub(crate) needs: Option<CertificateNeeds>,
    /// What a member tells its authority.
    pub(crate) report: Option<Report>,
    pub(crate) memory: Memory,
    pub(crate) requeue_after: Duration,
}

/// Who issues the certificate.
enum Policy<'a> {
    Own(Box<OwnCa<'a>>),
    Member(Box<Member<'a>>),
    External(Box<ExternalIssuer<'a>>),
}

pub(crate) fn plan(
    observation: &Observation<'_>,
    memory: &Memory,
    settings: &PlanSettings,
    clocks: Clocks,
) -> Plan {
    if awaits_authority(observation, clocks) {
        let mut memory = memory.clone();
        memory.gate.soak_clock.pause();
        return Plan { needs: None, requeue_after: REQUEUE_WITH_GAPS, ..idle(observation, memory) };
    }
    let planned = resolve_spec(observation, settings).and_then(|(spec, problems)| {
        converge(Inputs { observation, spec: &spec, settings, clocks }, memory.clone(), problems)
    });
    let mut plan =
        planned.unwrap_or_else(|problem| stop(observation, memory.clone(), problem, clocks));
    note_secret(observation, &mut plan.memory);
    plan
}

fn awaits_authority(observation: &Observation<'_>, clocks: Clocks) -> bool {
    let created = observation.resource.metadata.created();
    match &observation.authority {
        Some(AuthorityView::Pending) => true,
        Some(AuthorityView::Unusable(_)) => {
            (created..duration::after(created, AUTHORITY_GRACE)).contains(&clocks.wall())
        }
        _ => false,
    }
}

/// Leaves out the Services that another resource has, and returns a problem for each.
fn resolve_spec(
    observation: &Observation<'_>,
    settings: &PlanSettings,
) -> Result<(ResolvedSpec, Vec<Problem>), Problem> {
    let lost = claims::lost_services(&observation.resource.object(), &observation.claims)?;
    let is_ours = |name: &str| lost.keys().all(|service| service.name != name);
    if let Some(AuthorityView::Unusable(problem)) = &observation.authority {
        return Err(problem.clone());
    }
    let spec = ResolvedSpec::of(
        &observation.resource,
        observation.shared_ca().cloned(),
        &settings.cluster_domain,
        is_ours,
    )?;
    Ok((spec, lost.into_values().collect()))
}

fn converge(
    inputs: Inputs<'_>,
    mut memory: Memory,
    mut problems: Vec<Problem>,
) -> Result<Plan, Problem> {
    let (observation, now) = (inputs.observation, inputs.now());
    let prior = PriorState::of(inputs)?;
    let policy = if inputs.spec.is_external {
        Policy::External(Box::new(ExternalIssuer::new(inputs, prior, &memory)?))
    } else if let Some(ca) = &inputs.spec.shared {
        Policy::Member(Box::new(Member::new(inputs, ca, prior, &memory)?))
    } else {
        Policy::Own(Box::new(OwnCa::new(inputs, prior, &memory)?))
    };
    let (trust, bundles) = policy.trust_and_bundles();

    let shares_trust = matches!(&policy, Policy::Member(member) if member.shares_trust());
    let for_pods = PodInputs { shares_trust, ..inputs.for_pods() };
    let shared_gate = inputs.spec.shared.as_ref().map(|ca| ca.gate).unwrap_or_default();
    refresh::track(for_pods, trust, &mut memory.pods);
    let pods = PodsEvidence::of(for_pods, trust, |pod| ports_of(inputs, pod), &memory.pods);
    pods.note_lagging(&mut memory.pods, now);
    let plan_inquiry = |memory: &Memory| {
        PlannedInquiry::of(
            for_pods,
            trust,
            &pods,
            memory.gate.progress().with(shared_gate),
            &memory.pods,
        )
    };
    let inquiry = plan_inquiry(&memory);
    let decided = policy.decide(GateInputs {
        consumers: pods.consumers().into_iter().chain(bundles.lagging_former(trust)).collect(),
        soak: memory.gate.soak.clone(),
        soak_time: memory.gate.soak_clock.read(now),
        needs_fresh_evidence: !inquiry.is_evidence_fresh || !observation.target_gaps.is_empty(),
    })?;
    memory.gate.note(&decided.rotation, |held_by| pods.are_only_unobserved(held_by), now);
    // The end of a soak, as just noted, asks for new probes.
    let inquiry = plan_inquiry(&memory);

    let Decided { rotation, writes, problems: policy_problems } = decided;
    let comes_alone = matches!(writes, Writes::First(_));
    let mut schedule = Schedule::of(observation, writes, &mut memory, now);
    if comes_alone && let Some(problem) = schedule.problems.pop() {
        let waiting = stop(observation, memory, problem, inputs.clocks);
        return Ok(Plan { requeue_after: schedule.next_attempt.saturating_sub(now), ..waiting });
    }
    let mut next = schedule.next_attempt.min(inquiry.next_due);
    if schedule.steps.is_empty() {
        let refresh = refresh::plan(for_pods, trust, &mut memory.pods);
        let all_pods = Kind::Pod.all_in(&inputs.spec.secret.namespace);
        if !refresh.is_wanted {
            memory.refusals.retain(|object| *object != all_pods);
        }
        schedule.steps.extend(refresh.step.map(Step::AnnotatePods));
        // It is only a warning, because the kubelet updates the volumes by itself within a minute or so.
        let refusal = memory.refusals.problem(&all_pods);
        schedule.problems.extend(refusal.map(Problem::warning));
        next = next.min(refresh.next_due);
    }

    problems.extend(leaf_problems::of(inputs, trust, bundles));
    problems.extend(adoption_losses::of(inputs));
    problems.extend(policy_problems.into_iter().chain(bundles.problems.clone()));
    problems.extend(schedule.problems.into_iter().chain(memory.injections.conflicts()));
    problems.extend(observation.target_gaps.iter().filter(|it| !is_transient(it)).cloned());
    let advice = advice::for_pods(for_pods, trust, &pods, &rotation.held_by, &memory.pods);
    let outcome = Outcome {
        trust,
        bundles,
        pods: &pods,
        rotation: &rotation,
        problems,
        advice: advice.problems,
    };
    let status = status::after_reconcile(inputs, outcome);

    let report = inputs.spec.shared.as_ref().map(|ca| {
        let is_evidence_fresh = inquiry.is_evidence_fresh;
        member_report::after_reconcile(
            inputs,
            ca,
            Findings { trust, bundles, pods: &pods, status: &status, is_evidence_fresh },
        )
    });

    let has_gaps = observation.target_gaps.iter().chain(&observation.pod_gaps).any(is_transient);
    let is_incomplete = has_gaps || pods.awaits_first_result() || schedule.has_unreported_failure;
    let incomplete_since = is_incomplete.then(|| memory.incomplete_since.unwrap_or(now));
    memory.incomplete_since = incomplete_since;
    let is_held_back = (comes_alone && schedule.has_unreported_failure)
        || (incomplete_since.is_some_and(|since| now < since + MAX_STATUS_DELAY)
            && !status::has_news(&observation.resource.status, &status));

    if trust.is_deliverable {
        memory.trusted_version = for_pods.metadata.and_then(|it| it.resource_version.clone());
    }
    let needs = needs::of(for_pods, trust, &pods, &memory.pods);
    let requeue_after = [
        Some(next.min(advice.next_due).saturating_sub(now)),
        rotation.requeue_after,
        is_incomplete.then_some(REQUEUE_WITH_GAPS),
    ];
    Ok(Plan {
        steps: schedule.steps,
        status: (!is_held_back).then_some(status),
        inquiry: inquiry.inquiry,
        needs: Some(CertificateNeeds { deliverable: deliverable(observation, &memory), ..needs }),
        report,
        memory,
        requeue_after: requeue_after.into_iter().flatten().fold(MAX_REQUEUE, Duration::min),
    })
}

/// The plan for a certificate that `problem` keeps from being reconciled.
fn stop(
    observation: &Observation<'_>,
    mut memory: Memory,
    problem: Problem,
    clocks: Clocks,
) -> Plan {
    memory.gate.soak_clock.pause();
    let idle = idle(observation, memory);
    Plan {
        needs: idle.needs.filter(|_| problem.code != Code::ClaimConflict),
        report: observation
            .shared_ca()
            .map(|ca| member_report::after_failure(observation, ca, &problem)),
        status: Some(status::after_failure(observation, problem, clocks.wall())),
        ..idle
    }
}

/// A plan that does nothing and says nothing.
fn idle(observation: &Observation<'_>, memory: Memory) -> Plan {
    Plan {
        steps: Vec::new(),
        needs: Some(CertificateNeeds {
            deliverable: deliverable(observation, &memory),
            ..CertificateNeeds::default()
        }),
        status: None,
        report: None,
        inquiry: Inquiry::default(),
        memory,
        requeue_after: REQUEUE_AFTER_PROBLEM,
    }
}

fn deliverable(observation: &Observation<'_>, memory: &Memory) -> DeliverableVersion {
    match observation.resource.spec.external {
        Some(_) => DeliverableVersion::Only(memory.trusted_version.clone()),
        None => DeliverableVersion::Any,
    }
}

/// What only its absence, or an earlier Secret of the same name, shows about the next content.
fn note_secret(observation: &Observation<'_>, memory: &mut Memory) {
    memory.pods_await_secret = observation.do_pods_await_secret();
    if observation.secret.is_some() {
        memory.immutable_uid = immutable::present_uid(observation);
    }
}

fn is_transient(problem: &Problem) -> bool {
    problem.code == Code::Unreachable
}

impl<'a> Policy<'a> {
    fn trust_and_bundles(&self) -> (&TrustState, &Bundles<'a>) {
        match self {
            Self::Own(own) => (&own.issuance.trust, &own.issuance.bundles),
            Self::Member(member) => (&member.issuance.trust, &member.issuance.bundles),
            Self::External(external) => (&external.trust, &external.bundles),
        }
    }

    fn decide(&self, gate: GateInputs) -> Result<Decided, Problem> {
        match self {
            Self::Own(own) => own.decide(gate),
            Self::Member(member) => member.decide(gate),
            Self::External(external) => Ok(external.decide(gate)),
        }
    }
}
