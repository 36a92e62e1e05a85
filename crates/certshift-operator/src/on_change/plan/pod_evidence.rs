//! Whether a workload's Pods have an input's present content without a restart by certshift.
//!
//! The evidence is the API server's own: its timestamps, which have whole seconds, and the order
//! of its `resourceVersion`s.

use std::cmp::Ordering;

use certshift_kube::objects::{ManagedFieldsExt, ObjectMetaExt, Workload};
use jiff::Timestamp;

use super::DeliveryState;
use crate::on_change::observe::{Input, Observation, ObservedPod, Pods, TemplateWrite};

/// Kinds share one sequence of versions unless they are stored in separate etcd clusters. Versions
/// that lie further apart than this may be from two sequences, and are not compared.
const MAX_VERSION_DISTANCE: u64 = 20_000;

pub(crate) struct PodEvidence<'a> {
    workload: &'a Workload,
    template_write: Option<TemplateWrite>,
    /// All Pods that were listed. For a workload at zero replicas, these may include others' Pods.
    listed: &'a [ObservedPod],
}

impl<'a> PodEvidence<'a> {
    /// Returns `None` unless a workload's Pods have been listed.
    pub(crate) fn of(observation: &'a Observation) -> Option<Self> {
        let Pods::Listed(listed) = &observation.pods else { return None };
        let workload = observation.consumer.workload()?;
        Some(Self { workload, template_write: observation.template_write, listed })
    }

    /// Whether every Pod was created after the present content of `input` was written.
    pub(crate) fn all_have(&self, input: &Input, state: &DeliveryState) -> bool {
        let is_replaced = self.is_template_newer(input) && !self.workload.is_replacing_pods();
        let template_time = self.template_write.filter(|_| is_replaced).map(|write| write.time);
        let written = self.written(input, state);
        let has_it = |pod: &ObservedPod| {
            written.is_some_and(|time| pod.created > time)
                || template_time.is_some_and(|time| pod.created >= time)
        };
        // A workload that should have Pods and shows none may have lost their labels.
        (is_replaced || self.pods().next().is_some()) && self.pods().all(has_it)
    }

    /// Whether the content is back at what the Pods kept, and none has started in between.
    pub(super) fn all_kept_present(&self, input: &Input, state: &DeliveryState) -> bool {
        let missed = state.record(input).and_then(|record| record.missed.as_ref());
        let since =
            missed.filter(|it| it.kept == input.fingerprint.content).and_then(|it| it.since);
        since.is_some_and(|since| self.pods().all(|pod| pod.created < since && !pod.has_restarted))
    }

    pub(super) fn is_scaled_to_zero(&self) -> bool {
        self.workload.pods.wanted == 0 && self.workload.is_observed && self.pods().next().is_none()
    }

    /// Whether no Pod in the namespace uses the source, so that every kubelet has dropped its copy.
    pub(super) fn is_unused(&self, input: &Input) -> bool {
        let uses =
            |pod: &ObservedPod| input.source.iter().any(|it| pod.sources.contains(&it.object));
        self.is_scaled_to_zero() && !self.listed.iter().any(uses)
    }

    pub(super) fn has_terminating_pod(&self) -> bool {
        self.listed.iter().any(|pod| pod.is_terminating)
    }

    /// Whether a rollout is running that may have begun after `input` was written. This proves
    /// nothing; it is a reason to look at the Pods again when that rollout has ended.
    pub(crate) fn may_be_rolling_out(&self, input: &Input) -> bool {
        let workload = self.workload;
        let written = input.written();
        let is_not_older =
            self.template_write.zip(written).is_some_and(|(it, time)| it.time >= time);
        workload.is_replacing_pods()
            && !workload.is_rolled_out
            && workload.paused_reason.is_none()
            && is_not_older
            && self.template_order(input) != Some(Ordering::Less)
    }

    /// Whether all Pods of the present template are known to be created after `input` was written.
    pub(super) fn is_template_newer(&self, input: &Input) -> bool {
        // A rotation goes on only for Pods that timestamps or a restart stamp show to be new.
        let written = input.source.as_ref().filter(|it| !it.is_certificate).map(|it| it.written);
        let is_proof = |write: TemplateWrite| {
            write.precedes_its_pods && written.flatten().is_some_and(|time| write.time >= time)
        };
        self.template_write.is_some_and(is_proof)
            && self.template_order(input) == Some(Ordering::Greater)
    }

    /// How many Pods are older than the present template. It falls while a rollout makes progress.
    pub(super) fn older_pod_count(&self) -> usize {
        self.pods().filter(|pod| self.template_write.is_none_or(|it| pod.created < it.time)).count()
    }

    fn pods(&self) -> impl Iterator<Item = &'a ObservedPod> {
        self.listed.iter().filter(|pod| pod.is_selected && !pod.is_terminating)
    }

    fn template_order(&self, input: &Input) -> Option<Ordering> {
        let source: u64 = input.source.as_ref()?.version.as_ref()?.parse().ok()?;
        let template = self.template_write?.version;
        (template.abs_diff(source) <= MAX_VERSION_DISTANCE).then(|| template.cmp(&source))
    }

    /// A time by which the present content had been written.
    fn written(&self, input: &Input, state: &DeliveryState) -> Option<Timestamp> {
        // certshift wrote the fingerprint after it had read the content.
        let ours = self.workload.metadata.managed_fields().iter().find(|entry| entry.is_ours());
        let fingerprinted = ours.filter(|_| !state.has_changed(input)).map(ManagedFieldsExt::time);
        state.written(input).or(fingerprinted)
    }
}
