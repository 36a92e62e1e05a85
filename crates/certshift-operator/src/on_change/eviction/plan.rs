//! Decides which Pod of one owner is evicted next. Nothing here does I/O or reads a clock.
//!
//! Before an eviction, a surviving Pod is annotated with the victim and the number of Pods that the
//! owner has. So a new leader also waits for the replacement, even while that does not exist yet.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::{Code, Problem, duration};
use certshift_kube::ObjectRef;
use certshift_kube::annotations::{CERTIFICATE_EXPIRES, EVICTING, FINGERPRINT};
use certshift_kube::objects::PodSummary;
use jiff::Timestamp;

use super::observation::{Input, ObservedPod};
use crate::delivery::RequiredAction;
use crate::on_change::plan::Debouncer;

/// Creation times have whole seconds, so a replacement must come this long after a write to be
/// known to have it.
const MIN_QUIET_TIME: Duration = Duration::from_secs(2);
/// A PodDisruptionBudget is asked again this often.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// Nothing wakes the task when a wait is over, so it plans this often meanwhile.
const REQUEUE_WHILE_WAITING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Times {
    pub(super) wall: Timestamp,
    pub(super) monotonic: Instant,
    pub(super) debounce: Duration,
    pub(super) rollout_timeout: Duration,
}

/// What is remembered of one owner.
#[derive(Clone, Default)]
pub(super) struct Memory {
    debouncer: Debouncer<BTreeSet<String>>,
    /// The contents that have settled, so that the next Pod does not wait for them again.
    settled: BTreeSet<String>,
    /// The number of Pods that lag, and since when it has not changed.
    progress: Option<(usize, Instant)>,
    asked_at: Option<Instant>,
    /// Why the last eviction was refused.
    pub(super) refusal: Option<String>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) steps: Vec<Step>,
    /// What is wrong, with the Pod that an Event about it goes on.
    pub(super) problem: Option<(Arc<PodSummary>, Problem)>,
    pub(super) requeue_after: Option<Duration>,
}

pub(super) enum Step {
    /// `None` removes an annotation.
    Annotate { pod: Arc<PodSummary>, annotations: Vec<(&'static str, Option<String>)> },
    /// `reason` names the source that has changed.
    Evict { pod: Arc<PodSummary>, reason: String },
}

/// An eviction that has been decided, as `certshift.dev/evicting` records it.
struct Eviction<'a> {
    noted_on: &'a ObservedPod,
    /// This is `None` once it is gone or leaving, or lags no more.
    victim: Option<&'a ObservedPod>,
    pod_count: usize,
}

/// `pods` are all unfinished Pods of one owner, or one Pod that has none.
pub(super) fn plan(pods: &[ObservedPod], memory: &mut Memory, times: Times) -> Plan {
    let waiting = Plan { requeue_after: Some(REQUEUE_WHILE_WAITING), ..Plan::default() };
    let steps: Vec<_> = pods.iter().filter_map(record).collect();
    if !steps.is_empty() {
        return Plan { steps, ..waiting };
    }
    let open = pods.iter().find_map(|it| Eviction::noted_on(it, pods));
    // One that is not ready goes first, since it serves nothing. Then they go as a StatefulSet rolls.
    let lagging = pods.iter().filter(|it| it.lags());
    let next =
        lagging.max_by_key(|it| (!it.pod.is_ready, it.pod.object.name.len(), &it.pod.object.name));
    let Some(concerned) = next.or(open.as_ref().map(|it| it.noted_on)) else {
        memory.debouncer.clear_pending();
        *memory = Memory { debouncer: std::mem::take(&mut memory.debouncer), ..Memory::default() };
        return Plan::default();
    };
    if let Some(problem) = next.and_then(obstacle) {
        return Plan { problem: Some((concerned.pod.clone(), problem)), ..Plan::default() };
    }
    if let Some(open) = open.as_ref().filter(|it| it.is_over(pods, next)) {
        return Plan { steps: vec![note(open.noted_on, None)], ..waiting };
    }
    if next.is_some_and(|next| !is_due(next, pods, memory, times)) {
        memory.progress = None;
        return waiting;
    }

    let victim = open.as_ref().map_or(next, |open| open.victim);
    let wait = reason_to_wait(victim, open.as_ref(), pods);
    let step = victim.filter(|_| wait.is_none()).and_then(|victim| {
        match pods.iter().find(|it| it.pod.uid != victim.pod.uid && open.is_none()) {
            Some(survivor) => {
                Some(note(survivor, Some(format!("1:{}:{}", victim.pod.uid, pods.len()))))
            }
            None => evict(victim, memory, times.monotonic),
        }
    });
    let problem = stuck(concerned, wait, pods, memory, times).map(|it| (concerned.pod.clone(), it));
    Plan { steps: step.into_iter().collect(), problem, ..waiting }
}

/// Stores what a Pod has, for each input that has no record yet. Opting in so evicts nothing.
fn record(observed: &ObservedPod) -> Option<Step> {
    let ObservedPod { pod, inputs, present, stored, .. } = observed;
    let mut wanted = present.clone();
    for Input { fingerprint, .. } in inputs {
        if let Some(content) = stored.as_ref().and_then(|stored| stored.content_of(fingerprint)) {
            wanted.set(fingerprint, content);
        }
    }
    let wanted = Some(wanted).filter(|it| !it.is_empty());
    if wanted == *stored || pod.is_terminating {
        return None;
    }
    let noted = stored
        .as_ref()
        .and(pod.annotations.get(CERTIFICATE_EXPIRES))
        .and_then(|it| it.parse().ok());
    let expires = inputs.iter().filter_map(|input| input.expires).chain(noted).min();
    let annotations = vec![
        (CERTIFICATE_EXPIRES, expires.map(|time| format!("{time:.0}"))),
        (FINGERPRINT, wanted.map(|it| it.to_string())),
    ];
    Some(Step::Annotate { pod: pod.clone(), annotations })
}

/// Why evicting `victim` would not help.
fn obstacle(victim: &ObservedPod) -> Option<Problem> {
    let pod = &victim.pod.object;
    if let Some(Input { source, .. }) = victim.inputs.iter().find(|input| input.is_missing) {
        let message = format!(
            "is not evicted, because a new Pod could not start without {source} and its keys"
        );
        return Some(Problem::new(Code::MissingReference, pod, message, "restore it"));
    }
    let (input, why, fix) = match victim.changed().find(|input| input.is_immutable) {
        Some(input) => (
            input,
            "a kubelet may give a new Pod its old copy of that immutable object",
            "put the new content under a new name, and refer to that",
        ),
        None if victim.pod.is_replaceable() => return None,
        None => (victim.changed().next()?, "nothing would replace it", "start it again yourself"),
    };
    let message = format!("still has the old {}, and is not evicted, because {why}", input.source);
    Some(Problem::new(Code::NeverUpdates, pod, message, fix).warning())
}

/// Whether the change has settled, may be delivered, and is not held back by the window.
fn is_due(victim: &ObservedPod, pods: &[ObservedPod], memory: &mut Memory, times: Times) -> bool {
    let Some(policy) = &victim.policy else { return false };
    if !victim.changed().all(|input| memory.settled.contains(&input.content)) {
        let contents: BTreeSet<_> =
            pods.iter().flat_map(ObservedPod::changed).map(|it| it.content.clone()).collect();
        let quiet = times.debounce.max(MIN_QUIET_TIME) + policy.delay;
        // Each CA rotation changes its Secret three times, which is no reason to slow down.
        let slowed_as =
            victim.changed().any(|it| it.needs.is_none()).then_some(RequiredAction::Evict);
        if !memory.debouncer.time_left(&contents, slowed_as, quiet, times.monotonic).is_zero() {
            return false;
        }
        memory.debouncer.record_action(times.monotonic);
        memory.settled = contents;
    }
    let is_deliverable = |input: &Input| {
        input.needs.as_ref().is_none_or(|it| it.deliverable.allows(input.version.as_deref()))
    };
    victim.inputs.iter().all(is_deliverable) && !policy.awaits_window(victim.deadline(), times.wall)
}

/// Why no Pod may go now, and the fix if that lasts. One that is down anyway need not wait for others.
fn reason_to_wait(
    victim: Option<&ObservedPod>,
    open: Option<&Eviction<'_>>,
    pods: &[ObservedPod],
) -> Option<(&'static str, String)> {
    let controllers: BTreeSet<_> =
        pods.iter().map(|it| it.pod.controller.as_ref().map(|it| &it.uid)).collect();
    let is_short = open.filter(|open| victim.is_none() || pods.len() < open.pod_count);
    let holds_up = |it: &&ObservedPod| {
        it.pod.is_terminating || (!it.is_up() && victim.is_some_and(ObservedPod::is_up))
    };
    if controllers.len() > 1 {
        Some(("its workload is in a rollout", "let the rollout finish".to_owned()))
    } else if let Some(open) = is_short {
        let ObjectRef { namespace, name, .. } = &open.noted_on.pod.object;
        let fix = format!(
            "see the Events of its owner; if that was scaled down: kubectl -n {namespace} annotate pod {name} {EVICTING}-"
        );
        Some(("its owner has fewer ready Pods than before", fix))
    } else {
        let ObjectRef { namespace, name, .. } = &pods.iter().find(holds_up)?.pod.object;
        Some((
            "another Pod of its owner is not ready",
            format!("see kubectl -n {namespace} describe pod {name}"),
        ))
    }
}

fn evict(victim: &ObservedPod, memory: &mut Memory, now: Instant) -> Option<Step> {
    if memory.asked_at.is_some_and(|at| now < at + RETRY_AFTER) {
        return None;
    }
    memory.asked_at = Some(now);
    Some(Step::Evict {
        pod: victim.pod.clone(),
        reason: victim.changed().next()?.source.to_string(),
    })
}

fn stuck(
    concerned: &ObservedPod,
    wait: Option<(&str, String)>,
    pods: &[ObservedPod],
    memory: &mut Memory,
    times: Times,
) -> Option<Problem> {
    let lagging = pods.iter().filter(|it| it.lags()).count();
    let since = memory
        .progress
        .filter(|(count, _)| *count == lagging)
        .map_or(times.monotonic, |(_, at)| at);
    memory.progress = Some((lagging, since));
    let refusal = || {
        Some((
            memory.refusal.as_deref()?,
            "see the PodDisruptionBudget, and the operator's right to evict".to_owned(),
        ))
    };
    let (why, fix) =
        wait.or_else(refusal).filter(|_| times.monotonic >= since + times.rollout_timeout)?;
    let message = format!(
        "and its siblings have waited {} for an eviction to go through, because {why}",
        duration::format(times.rollout_timeout)
    );
    Some(Problem::new(Code::RolloutStuck, &concerned.pod.object, message, fix))
}

fn note(survivor: &ObservedPod, value: Option<String>) -> Step {
    Step::Annotate { pod: survivor.pod.clone(), annotations: vec![(EVICTING, value)] }
}

impl<'a> Eviction<'a> {
    fn noted_on(observed: &'a ObservedPod, pods: &'a [ObservedPod]) -> Option<Self> {
        let (uid, count) =
            observed.pod.annotations.get(EVICTING)?.strip_prefix("1:")?.split_once(':')?;
        let victim = pods.iter().find(|it| it.pod.uid == uid && it.lags());
        Some(Self { noted_on: observed, victim, pod_count: count.parse().ok()? })
    }

    /// It ends when the replacement is ready. It gives way to a `next` Pod that is down, which the
    /// new content may cure.
    fn is_over(&self, pods: &[ObservedPod], next: Option<&ObservedPod>) -> bool {
        let is_complete = pods.iter().filter(|it| !it.pod.is_terminating).count() >= self.pod_count;
        let gives_way =
            next.is_some_and(|next| !next.is_up()) && self.victim.is_none_or(ObservedPod::is_up);
        is_complete && (gives_way || (self.victim.is_none() && pods.iter().all(ObservedPod::is_up)))
    }
}
