//! Gets the Secret's latest content into the Pods' volumes, and notices containers that start again
//! after that.

use std::collections::BTreeSet;
use std::time::Duration;

use certshift_kube::ObjectRef;
use certshift_kube::objects::{ContainerSummary, PodSummary};

use super::inputs::{PodInputs, TrustState};
use super::memory::{PodMemory, PodsMemory};
use super::refresh_annotation::{RefreshAnnotation, RefreshStage};
use crate::delivery::SECOND_WRITE_DELAY;

/// The kubelet has updated a volume by then, even if the Pod could not be annotated.
pub(super) const KUBELET_SYNC_TIME: Duration = Duration::from_secs(120);
/// An annotation that does not show after this long is sent again.
const RESEND_AFTER: Duration = Duration::from_secs(10);
/// More Pods than this get their turn in the next plan, so that they hold up no other write.
const MAX_PODS_IN_STEP: usize = 128;

pub(crate) struct PlannedRefresh {
    pub(crate) step: Option<PodAnnotations>,
    /// Whether any Pod still needs an annotation, now or later.
    pub(crate) is_wanted: bool,
    pub(crate) next_due: Duration,
}

/// One annotation to set on each Pod, to the value beside it.
pub(crate) struct PodAnnotations {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) pods: Vec<(ObjectRef, String)>,
}

/// Brings the memory of each Pod up to date with its annotation.
pub(crate) fn track(inputs: PodInputs<'_>, trust: &TrustState, memory: &mut PodsMemory) {
    let (now, content) = (inputs.now(), trust.record.content_id());
    let uids: BTreeSet<_> = inputs.pods.iter().map(|pod| pod.uid.as_str()).collect();
    memory.pods.retain(|uid, _| uids.contains(uid.as_str()));
    if memory.content.is_none_or(|(known, _)| known != content) {
        memory.content = Some((content, now));
        for pod in memory.pods.values_mut() {
            *pod = PodMemory {
                trusts_retired_since: pod.trusts_retired_since,
                ..PodMemory::default()
            };
        }
    }
    let annotation = RefreshAnnotation::new(inputs.source, &trust.record);
    for pod in inputs.users() {
        let Some(stage) = annotation.stage_of(pod) else { continue };
        let own = memory.pods.entry(pod.uid.clone()).or_default();
        if stage == RefreshStage::Asked {
            own.asked_at.get_or_insert(now);
            continue;
        }
        let (_, containers) = own.refreshed.get_or_insert_with(|| (now, pod.containers.clone()));
        // A first start proves nothing: the kubelet fills a volume before it pulls the image.
        for (known, present) in containers.iter_mut().zip(&pod.containers) {
            known.run = known.run.or(present.run);
        }
    }
}

/// Whether every container that uses the Secret is known to have started after the refresh.
pub(super) fn has_restarted(
    inputs: PodInputs<'_>,
    annotation: &RefreshAnnotation,
    pod: &PodSummary,
    memory: &PodsMemory,
) -> bool {
    let refreshed = memory.pods.get(&pod.uid).and_then(|own| own.refreshed.as_ref());
    let has_started_again = |name: &String| {
        let run_in = |all: &[ContainerSummary]| all.iter().find(|it| it.name == *name)?.run;
        let (before, present) =
            (refreshed.and_then(|(_, all)| run_in(all)), run_in(&pod.containers));
        before.zip(present).is_some_and(|(before, it)| it.running_since.is_some() && it != before)
    };
    annotation.stage_of(pod) == Some(RefreshStage::Restarted)
        || pod.references_to(inputs.source).all(|it| has_started_again(&it.container))
}

pub(crate) fn plan(
    inputs: PodInputs<'_>,
    trust: &TrustState,
    memory: &mut PodsMemory,
) -> PlannedRefresh {
    let (secret, now) = (inputs.source, inputs.now());
    let annotation = RefreshAnnotation::new(secret, &trust.record);
    let (mut pods, mut next_due, mut is_wanted) = (Vec::new(), Duration::MAX, false);
    let users = inputs.users().filter(|pod| trust.is_deliverable && annotation.concerns(pod));
    for pod in users {
        let stage = match annotation.stage_of(pod) {
            None => RefreshStage::Asked,
            Some(RefreshStage::Asked) => RefreshStage::Refreshed,
            // This puts what was seen on the Pod, where the next leader finds it.
            Some(RefreshStage::Refreshed) if has_restarted(inputs, &annotation, pod, memory) => {
                RefreshStage::Restarted
            }
            Some(_) => continue,
        };
        is_wanted = true;
        let own = memory.pods.entry(pod.uid.clone()).or_default();
        let due = match (own.sent, own.asked_at) {
            (Some((sent, at)), _) if sent == stage => at + RESEND_AFTER,
            (_, Some(at)) if stage == RefreshStage::Refreshed => at + SECOND_WRITE_DELAY,
            _ => now,
        };
        if due <= now && pods.len() < MAX_PODS_IN_STEP {
            own.sent = Some((stage, now));
            pods.push((pod.object.clone(), annotation.value(stage)));
        }
        next_due = next_due.min(due);
    }

    let (namespace, name) = (secret.namespace.clone(), annotation.name);
    let step = (!pods.is_empty()).then_some(PodAnnotations { namespace, name, pods });
    PlannedRefresh { step, is_wanted, next_due }
}
