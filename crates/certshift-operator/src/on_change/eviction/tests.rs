//! The plan for the Pods of one owner.

use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_kube::Kind;
use certshift_kube::annotations::{CERTIFICATE_EXPIRES, EVICTING, WINDOW};
use certshift_kube::objects::PodSummary;
use jiff::Timestamp;
use serde_json::json;

use super::observation::{Input, ObservedPod};
use super::plan::{Memory, Step, Times, plan};
use crate::delivery::{NamespaceDefaults, OnChangePolicy, PolicyAnnotations};
use crate::on_change::fingerprint::FingerprintKey;

/// A Pod is its name, followed by words: it has `old` content, is `down`, `leaving` or `unseen` (it
/// has no fingerprint), and so on. A word like `1:c:3` is its `certshift.dev/evicting`.
fn observed(text: &str) -> ObservedPod {
    let (name, has) = (text.split(' ').next().unwrap(), |word| text.contains(word));
    let owner = json!({
        "apiVersion": "v1", "kind": if has("job") { "Job" } else { "Db" }, "name": "db",
        "uid": if has("surge") { "next" } else { "db" }, "controller": true,
    });
    let mut pod = json!({
        "metadata": {
            "name": name, "namespace": "x", "uid": name, "ownerReferences": [owner],
            "annotations": { "certshift.dev/on-change": "evict" },
            "deletionTimestamp": has("leaving").then_some("2026-01-01T00:00:00Z"),
        },
        "status": { "conditions": [{ "type": "Ready", "status": if has("down") { "False" } else { "True" } }] },
    });
    for (annotation, value) in [
        (EVICTING, text.split(' ').find(|word| word.starts_with("1:"))),
        (WINDOW, has("window").then_some("02:00-04:00")),
        (CERTIFICATE_EXPIRES, has("expiring").then_some("1970-01-01T01:00:00Z")),
    ] {
        value.inspect(|value| pod["metadata"]["annotations"][annotation] = json!(value));
    }
    let pod: Arc<PodSummary> = Arc::new(serde_json::from_value(pod).unwrap());
    let key = FingerprintKey::new(&[0; 32]);
    let entry = |content| key.entry(name, &["db"], [("password", content)]);
    let (own, namespace) = (&pod.annotations, &NamespaceDefaults::default());
    let annotations =
        PolicyAnnotations { object: own, pod_template: own, honours_reloader: false, namespace };
    let input = Input {
        source: Kind::Secret.named("x", "db"),
        version: None,
        fingerprint: entry("new"),
        content: "new".to_owned(),
        is_missing: has("missing"),
        is_immutable: has("immutable"),
        expires: None,
        needs: None,
    };
    ObservedPod {
        policy: OnChangePolicy::of(&pod.object, annotations).unwrap(),
        present: key.fingerprint(Some(&input.fingerprint).filter(|_| !input.is_missing)),
        stored: (!has("unseen"))
            .then(|| key.fingerprint([&entry(if has("old") { "old" } else { "new" })])),
        inputs: vec![input],
        pod,
    }
}

/// What is done at the first plan after the debounce or, if nothing is, the problem after a long wait.
fn outcome(pods: &str) -> String {
    let pods: Vec<_> = pods.split(", ").map(observed).collect();
    let (mut memory, start) = (Memory::default(), Instant::now());
    let [_, done, late] = [0, 5, 900].map(|second| {
        let [elapsed, debounce, rollout_timeout] = [second, 5, 600].map(Duration::from_secs);
        plan(
            &pods,
            &mut memory,
            Times {
                wall: Timestamp::UNIX_EPOCH,
                monotonic: start + elapsed,
                debounce,
                rollout_timeout,
            },
        )
    });
    let step = |step: &Step| match step {
        Step::Evict { pod, .. } => format!("evict {}", pod.uid),
        Step::Annotate { pod, annotations } => match annotations.as_slice() {
            [(EVICTING, value)] => {
                format!("{} notes {}", pod.uid, value.as_deref().unwrap_or("nothing"))
            }
            _ => format!("record {}", pod.uid),
        },
    };
    let problem = late.problem.filter(|_| done.steps.is_empty()).map(|(_, it)| it.code.to_string());
    done.steps.iter().map(step).chain(problem).collect::<Vec<_>>().join(", ")
}

#[test]
fn one_pod_goes_at_a_time_and_only_while_the_others_are_up() {
    for (pods, expected) in [
        ("a, b", ""),
        ("a, b unseen, c unseen", "record b, record c"),
        ("a unseen missing", ""),
        ("a old", "evict a"),
        ("a old, b old, c old", "a notes 1:c:3"),
        ("a old 1:c:3, b old, c old", "evict c"),
        ("a old 1:c:3, c old", "rollout-stuck"),
        ("a old 1:c:3, b down, c old", "rollout-stuck"),
        ("a old 1:c:3, b old, c old leaving", "rollout-stuck"),
        ("a old 1:c:3, b old", "rollout-stuck"),
        ("a old 1:c:3, b old, d down", "rollout-stuck"),
        ("a old 1:c:3, b old, d", "a notes nothing"),
        ("a old, b down", "rollout-stuck"),
        ("a old, b leaving", "rollout-stuck"),
        ("a old, b surge", "rollout-stuck"),
        // A Pod that is down may be so for want of the new content.
        ("a old, b old down, c old", "a notes 1:b:3"),
        ("a old down 1:b:2, b old down", "evict b"),
        ("a old 1:c:3, b old down, c old", "a notes nothing"),
        ("a old 1:c:3, b old, d old down", "a notes nothing"),
        ("a old window", ""),
        ("a old window expiring", "evict a"),
        ("a old job", "never-updates"),
        ("a old immutable", "never-updates"),
        ("a old missing", "missing-reference"),
    ] {
        assert_eq!(outcome(pods), expected, "{pods}");
    }
}
