//! Infers what a Pod has loaded where no handshake shows it. No two machines' clocks are compared.

use certshift_core::gate::{Basis, Inferred, Seen};
use certshift_kube::annotations::RESTARTED_AT;
use certshift_kube::objects::PodSummary;
use jiff::Timestamp;

use super::inputs::{PodInputs, TrustState};
use super::memory::PodsMemory;
use super::policy::{PodPolicy, PolicyGap};
use super::refresh;
use super::refresh_annotation::RefreshAnnotation;
use crate::delivery::RequiredAction;

pub(super) struct Inference<'a> {
    inputs: PodInputs<'a>,
    trust: &'a TrustState,
    memory: &'a PodsMemory,
    annotation: RefreshAnnotation,
}

impl<'a> Inference<'a> {
    pub(super) fn new(
        inputs: PodInputs<'a>,
        trust: &'a TrustState,
        memory: &'a PodsMemory,
    ) -> Self {
        Self {
            inputs,
            trust,
            memory,
            annotation: RefreshAnnotation::new(inputs.source, &trust.record),
        }
    }

    /// Whether the processes of `pod` began after their files had what the API server stored at `stored`.
    pub(super) fn has_started_since(&self, pod: &PodSummary, stored: Option<Timestamp>) -> bool {
        let stamps = self.inputs.restart_stamps;
        !self.trust.record.replaces_immutable
            && (stored.is_some_and(|time| pod.created_after(time))
                || pod.annotations.get(RESTARTED_AT).is_some_and(|stamp| stamps.contains(stamp))
                || refresh::has_restarted(self.inputs, &self.annotation, pod, self.memory))
    }

    fn awaits_files(&self, pod: &PodSummary) -> bool {
        let synced = self.memory.content.map(|(_, since)| since + refresh::KUBELET_SYNC_TIME);
        self.annotation.is_pending_on(pod) && synced.is_none_or(|time| self.inputs.now() < time)
    }

    /// Whether `pod` has loaded `content`. Its policy is asked for only if its start does not tell.
    pub(super) fn infer<'p, T>(
        &self,
        pod: &PodSummary,
        policy: impl FnOnce() -> &'p Result<PodPolicy, PolicyGap>,
        stored: Option<Timestamp>,
        content: T,
    ) -> Inferred<T> {
        let started = |state| Inferred { basis: Basis::Started, state };
        if self.has_started_since(pod, stored) {
            return started(Seen::Is(content));
        }
        if self.trust.record.replaces_immutable {
            let why = "may have the content of the immutable Secret that was replaced";
            return started(Seen::Unknown(why.to_owned()));
        }
        let declared = |state| Inferred { basis: Basis::Declared, state };
        let unknown = |why: &str| {
            let source = self.inputs.source.kind.name();
            started(Seen::Unknown(format!(
                "was created before the {source} was written, and {why}"
            )))
        };
        match policy().as_ref().map(|policy| policy.action) {
            Err(PolicyGap::NotReadYet) => unknown("its policy has not been read yet"),
            Err(PolicyGap::Unreadable(problem)) => {
                unknown(&format!("{} cannot be read", problem.source))
            }
            Ok(Some(RequiredAction::Refresh)) if self.awaits_files(pod) => {
                declared(Seen::Failed("has not been given the new files yet".into()))
            }
            Ok(Some(RequiredAction::Refresh)) => declared(Seen::Is(content)),
            Ok(Some(RequiredAction::Restart)) => {
                started(Seen::Failed("has not been restarted yet".into()))
            }
            Ok(Some(RequiredAction::Evict)) => {
                started(Seen::Failed("has not been evicted yet".into()))
            }
            Ok(Some(RequiredAction::CannotUpdate)) => unknown("its env or subPath cannot update"),
            Ok(Some(RequiredAction::Nudge) | None) => unknown("nothing says that it reloads"),
        }
    }
}
