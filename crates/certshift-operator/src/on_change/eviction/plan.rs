//! Decides which Pod of one owner is evicted next. Nothing here does I/O or reads a clock.
//!
//! Before an eviction, a surviving Pod is annotated with the victim and the number of ready Pods to
//! wait for. So a new leader also waits for the replacement, even while that does not exist yet.

use std::sync::Arc;
use std::time::Duration;

use certshift_core::{Code, Problem, duration};
use certshift_kube::ObjectRef;
use certshift_kube::annotations::{EVICTING, FINGERPRINT};
use certshift_kube::objects::PodSummary;
use jiff::Timestamp;

use crate::delivery::{CertificateNeeds, OnChangePolicy};
use crate::on_change::fingerprint::{Comparison, ConsumerFingerprint, InputFingerprint};

/// A replacement is known to have a certificate only if it is from a later second than the write.
const MIN_QUIET_TIME: Duration = Duration::from_secs(2);
/// A PodDisruptionBudget is asked again this often.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// No watch shows that a time has passed.
const REQUEUE_WHILE_WAITING: Duration = Duration::from_secs(1);

pub(super) struct ObservedPod {
    pub(super) pod: Arc<PodSummary>,
    pub(super) policy: Option<OnChangePolicy>,
    /// What it uses under `evict`. This is empty for a Pod that has not opted in.
    pub(super) inputs: Vec<Input>,
    pub(super) present: ConsumerFingerprint,
    pub(super) stored: Option<ConsumerFingerprint>,
}

#[derive(Clone)]
pub(super) struct Input {
    pub(super) source: ObjectRef,
    pub(super) version: Option<String>,
    pub(super) fingerprint: InputFingerprint,
    /// Whether a new Pod could not start without it.
    pub(super) is_missing: bool,
    /// When its content may last have changed, by the API server's clock.
    pub(super) written: Option<Timestamp>,
    pub(super) needs: Option<Arc<CertificateNeeds>>,
}

#[derive(Clone, Copy)]
pub(super) struct Times {
    pub(super) wall: Timestamp,
    pub(super) monotonic: Duration,
    pub(super) debounce: Duration,
    pub(super) rollout_timeout: Duration,
}

/// What is remembered of one owner. All times are monotonic.
#[derive(Clone, Default)]
pub(super) struct Memory {
    /// The versions of the changed sources, and when they were first seen.
    change: Option<(Vec<Option<String>>, Duration)>,
    /// The number of Pods that lag, and since when it has not changed.
    progress: Option<(usize, Duration)>,
    asked_at: Option<Duration>,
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
    Annotate {
        pod: Arc<PodSummary>,
        name: &'static str,
        value: Option<String>,
    },
    /// `reason` names the source that has changed.
    Evict {
        pod: Arc<PodSummary>,
        reason: String,
    },
}

/// An eviction that has been decided, as `certshift.dev/evicting` records it.
struct Eviction<'a> {
    noted_on: &'a ObservedPod,
    victim: &'a str,
    ready_pods: usize,
}

/// `pods` are all unfinished Pods of one owner, or one Pod that has none.
pub(super) fn plan(pods: &[ObservedPod], memory: &mut Memory, times: Times) -> Plan {
    let steps = records(pods);
    if !steps.is_empty() {
        return Plan { steps, ..Plan::default() };
    }
    let lagging: Vec<_> =
        pods.iter().filter(|it| !it.pod.is_terminating && it.changed().next().is_some()).collect();
    let open = pods.iter().find_map(Eviction::noted_on);
    // One that is not ready goes first, since it serves nothing. Then they go as a StatefulSet rolls.
    let next = lagging
        .iter()
        .copied()
        .max_by_key(|it| (!it.pod.is_ready, it.pod.object.name.len(), &it.pod.object.name));
    let Some(concerned) = next.or(open.as_ref().map(|it| it.noted_on)) else {
        *memory = Memory::default();
        return Plan::default();
    };
    if let Some(problem) = next.and_then(obstacle) {
        return Plan { problem: Some((concerned.pod.clone(), problem)), ..Plan::default() };
    }
    let waiting = Plan { requeue_after: Some(REQUEUE_WHILE_WAITING), ..Plan::default() };
    let ready = |except: &str| pods.iter().filter(|it| it.is_up() && it.pod.uid != except).count();
    if let Some(open) = &open {
        let has_victim = lagging.iter().any(|it| it.pod.uid == open.victim);
        if !has_victim && ready("") >= open.ready_pods {
            return Plan { steps: vec![annotate(open.noted_on, EVICTING, None)], ..waiting };
        }
    }
    if next.is_some_and(|next| !is_due(next, memory, times)) {
        memory.progress = None;
        return waiting;
    }

    let victim = match &open {
        Some(open) => lagging.iter().copied().find(|it| it.pod.uid == open.victim),
        None => next,
    };
    // A Pod that is down for any other reason counts as the one at a time.
    let may_go = |victim: &&ObservedPod| {
        let is_in_order = |it: &ObservedPod| {
            it.is_up() || (!victim.is_up() && lagging.iter().any(|lag| lag.pod.uid == it.pod.uid))
        };
        pods.iter().all(is_in_order)
    };
    let survivor = |victim: &ObservedPod| pods.iter().find(|it| it.pod.uid != victim.pod.uid);
    let step = victim.filter(may_go).and_then(|victim| {
        match survivor(victim).filter(|_| open.is_none()) {
            Some(survivor) => Some(annotate(
                survivor,
                EVICTING,
                Some(format!("1:{}:{}", victim.pod.uid, ready(&victim.pod.uid) + 1)),
            )),
            None => evict(victim, memory, times.monotonic),
        }
    });
    let problem = stuck(concerned, open.as_ref(), lagging.len(), memory, times)
        .map(|it| (concerned.pod.clone(), it));
    Plan { steps: step.into_iter().collect(), problem, ..waiting }
}

/// The fingerprints that are missing or out of use. Opting in evicts nothing, but a Pod that came
/// after its siblings had opted in may have missed a write while no operator ran.
fn records(pods: &[ObservedPod]) -> Vec<Step> {
    let opted_in_before = |pod: &PodSummary| {
        pods.iter().any(|it| it.stored.is_some() && it.pod.created < pod.created)
    };
    let record = |it: &ObservedPod| {
        let mut wanted = it.present.clone();
        for input in &it.inputs {
            let has_missed = it.stored.is_none()
                && opted_in_before(&it.pod)
                && input.written.is_some_and(|time| time > it.pod.created);
            let recorded =
                it.stored.as_ref().and_then(|stored| stored.content_of(&input.fingerprint));
            if let Some(content) = recorded.or(has_missed.then_some("older")) {
                wanted.set(&input.fingerprint, content);
            }
        }
        let wanted = Some(wanted).filter(|it| !it.is_empty());
        (wanted != it.stored && !it.pod.is_terminating)
            .then(|| annotate(it, FINGERPRINT, wanted.map(|it| it.to_string())))
    };
    pods.iter().filter_map(record).collect()
}

/// Why `victim` cannot be evicted at all.
fn obstacle(victim: &ObservedPod) -> Option<Problem> {
    let pod = &victim.pod.object;
    if let Some(missing) = victim.inputs.iter().find(|input| input.is_missing) {
        let message = format!(
            "is not evicted, because a new Pod could not start without {} and its keys",
            missing.source
        );
        return Some(Problem::new(Code::MissingReference, pod, message, "restore it"));
    }
    let message = format!(
        "still has the old {}, and is not evicted, because nothing would replace it",
        victim.changed().next()?.source
    );
    (!victim.pod.is_replaceable()).then(|| {
        Problem::new(Code::NeverUpdates, pod, message, "start it again yourself").warning()
    })
}

/// Whether the change has settled, may be delivered, and is not held back by the window.
fn is_due(victim: &ObservedPod, memory: &mut Memory, times: Times) -> bool {
    let versions: Vec<_> = victim.changed().map(|input| input.version.clone()).collect();
    let since = memory
        .change
        .as_ref()
        .filter(|(known, _)| *known == versions)
        .map_or(times.monotonic, |(_, at)| *at);
    memory.change = Some((versions, since));
    let is_deliverable = |input: &Input| {
        input.needs.as_ref().is_none_or(|it| it.deliverable.allows(input.version.as_deref()))
    };
    let deadline = victim.inputs.iter().filter_map(|input| input.needs.as_ref()?.deadline).min();
    victim.policy.as_ref().is_some_and(|policy| {
        times.monotonic >= since + times.debounce.max(MIN_QUIET_TIME) + policy.delay
            && victim.inputs.iter().all(is_deliverable)
            && !policy.awaits_window(deadline, times.wall)
    })
}

fn evict(victim: &ObservedPod, memory: &mut Memory, now: Duration) -> Option<Step> {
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
    open: Option<&Eviction<'_>>,
    lagging: usize,
    memory: &mut Memory,
    times: Times,
) -> Option<Problem> {
    let since = memory
        .progress
        .filter(|(count, _)| *count == lagging)
        .map_or(times.monotonic, |(_, at)| at);
    memory.progress = Some((lagging, since));
    let pod = &concerned.pod.object;
    let (why, fix) = match (&memory.refusal, open) {
        (Some(refusal), _) => (
            refusal.as_str(),
            "see the PodDisruptionBudget, and the operator's right to evict".to_owned(),
        ),
        (None, Some(open)) => {
            let ObjectRef { namespace, name, .. } = &open.noted_on.pod.object;
            (
                "the last one has no ready replacement",
                format!(
                    "see its owner; if that has fewer Pods now: kubectl -n {namespace} annotate pod {name} {EVICTING}-"
                ),
            )
        }
        (None, None) => ("another Pod of its owner is not ready", "see why that is".to_owned()),
    };
    let message = format!(
        "has seen no eviction for {}, because {why}",
        duration::format(times.rollout_timeout)
    );
    (times.monotonic >= since + times.rollout_timeout)
        .then(|| Problem::new(Code::RolloutStuck, pod, message, fix))
}

fn annotate(observed: &ObservedPod, name: &'static str, value: Option<String>) -> Step {
    Step::Annotate { pod: observed.pod.clone(), name, value }
}

impl ObservedPod {
    fn is_up(&self) -> bool {
        self.pod.is_ready && !self.pod.is_terminating
    }

    fn changed(&self) -> impl Iterator<Item = &Input> {
        self.inputs.iter().filter(|input| {
            self.stored
                .as_ref()
                .is_some_and(|it| it.compare(&input.fingerprint) == Comparison::Changed)
                || input.needs.as_ref().is_some_and(|it| it.evictions.contains(&self.pod.uid))
        })
    }
}

impl<'a> Eviction<'a> {
    fn noted_on(observed: &'a ObservedPod) -> Option<Self> {
        let (victim, count) =
            observed.pod.annotations.get(EVICTING)?.strip_prefix("1:")?.split_once(':')?;
        Some(Self { noted_on: observed, victim, ready_pods: count.parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use certshift_kube::Kind;
    use serde_json::json;

    use super::*;
    use crate::delivery::{NamespaceDefaults, PolicyAnnotations};
    use crate::on_change::fingerprint::FingerprintKey;

    /// A Pod is its name, followed by any of: `old` content, `down`, `leaving`, `unseen` (it has no
    /// fingerprint), `job`, or the value of its `certshift.dev/evicting`.
    fn observed(text: &str) -> ObservedPod {
        let (name, has) = (text.split(' ').next().unwrap(), |word| text.contains(word));
        let mut pod = json!({
            "metadata": {
                "name": name, "namespace": "x", "uid": name, "annotations": { "certshift.dev/on-change": "evict" },
                "creationTimestamp": format!("2026-01-01T00:00:0{}Z", u8::from(has("unseen"))),
                "deletionTimestamp": has("leaving").then_some("2026-01-01T00:00:00Z"),
                "ownerReferences": [{ "apiVersion": "v1", "kind": if has("job") { "Job" } else { "Db" }, "name": "db", "uid": "db", "controller": true }],
            },
            "status": { "conditions": [{ "type": "Ready", "status": if has("down") { "False" } else { "True" } }] },
        });
        if let Some(value) = text.split(' ').find(|word| word.starts_with("1:")) {
            pod["metadata"]["annotations"][EVICTING] = value.into();
        }
        let pod: Arc<PodSummary> = Arc::new(serde_json::from_value(pod).unwrap());
        let key = FingerprintKey::new(&[0; 32]);
        let entry = |content| key.entry(name, &["db"], [("password", content)]);
        let namespace = &NamespaceDefaults::default();
        let annotations = PolicyAnnotations {
            object: &pod.annotations,
            pod_template: &pod.annotations,
            honours_reloader: false,
            namespace,
        };
        let input = Input {
            source: Kind::Secret.named("x", "db"),
            version: None,
            fingerprint: entry("new"),
            is_missing: has("missing"),
            written: "2026-01-01T00:00:05Z".parse().ok(),
            needs: None,
        };
        ObservedPod {
            policy: OnChangePolicy::of(&pod.object, annotations).unwrap(),
            present: key.fingerprint([&input.fingerprint]),
            stored: (!has("unseen"))
                .then(|| key.fingerprint([&entry(if has("old") { "old" } else { "new" })])),
            inputs: vec![input],
            pod,
        }
    }

    /// What is done at the first plan after the debounce, and the problem after a long wait.
    fn outcome(pods: &str) -> String {
        let (pods, mut memory): (Vec<_>, _) =
            (pods.split(", ").map(observed).collect(), Memory::default());
        let [_, done, late] = [0, 5, 900].map(|second| {
            let [monotonic, debounce, rollout_timeout] = [second, 5, 600].map(Duration::from_secs);
            plan(
                &pods,
                &mut memory,
                Times { wall: Timestamp::UNIX_EPOCH, monotonic, debounce, rollout_timeout },
            )
        });
        let step = |step: &Step| match step {
            Step::Evict { pod, .. } => format!("evict {}", pod.uid),
            Step::Annotate { pod, name: EVICTING, value } => {
                format!("{} notes {}", pod.uid, value.as_deref().unwrap_or("nothing"))
            }
            Step::Annotate { pod, value, .. } if value.as_ref().unwrap().ends_with("older") => {
                format!("{} is older", pod.uid)
            }
            Step::Annotate { pod, .. } => format!("record {}", pod.uid),
        };
        let problem =
            late.problem.filter(|_| done.steps.is_empty()).map(|(_, it)| it.code.to_string());
        done.steps.iter().map(step).chain(problem).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn one_pod_goes_at_a_time_and_only_while_the_others_are_up() {
        for (pods, expected) in [
            ("a, b", ""),
            ("a unseen, b unseen", "record a, record b"),
            ("a, b unseen", "b is older"),
            ("a old", "evict a"),
            ("a old, b old, c old", "a notes 1:c:3"),
            ("a old 1:c:3, b old, c old", "evict c"),
            ("a old 1:c:3, b old down, c old", "rollout-stuck"),
            ("a old 1:c:3, b old, c old leaving", "rollout-stuck"),
            ("a old 1:c:3, b old", "rollout-stuck"),
            ("a old 1:c:3, b old, d down", "rollout-stuck"),
            ("a old 1:c:3, b old, d", "a notes nothing"),
            ("a old, b old down, c old", "a notes 1:b:3"),
            ("a old down, b old down", "a notes 1:b:1"),
            ("a old, b down", "rollout-stuck"),
            ("a old, b leaving", "rollout-stuck"),
            ("a old job", "never-updates"),
            ("a old missing", "missing-reference"),
        ] {
            assert_eq!(outcome(pods), expected, "{pods}");
        }
    }
}
