//! Carries out the steps of one plan, in their order.

use std::time::Instant;

use certshift_core::text;
use certshift_kube::events::EventTarget;
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, Kind};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{ActionCounters, WorkPermit, keda_nudge, refresh};
use crate::delivery::{CertificateNeedsMap, RestartMethod, restart_stamp};
use crate::on_change::observe::Observation;
use crate::on_change::plan::{Action, Memory, Plan, Step};
use crate::on_change::record::StoredAnnotations;
use crate::reconcile::ReconcileError;

/// It keeps little of the observation, because many tasks may be between two writes at once.
pub(crate) struct StepRunner<'a> {
    client: &'a ApiClient,
    counters: &'a ActionCounters,
    certificate_needs: &'a CertificateNeedsMap,
    target: EventTarget,
    observed: ObjectMeta,
    stored: StoredAnnotations,
}

impl<'a> StepRunner<'a> {
    pub(crate) fn new(
        client: &'a ApiClient,
        counters: &'a ActionCounters,
        certificate_needs: &'a CertificateNeedsMap,
        observation: Box<Observation>,
    ) -> Self {
        let Observation { consumer, stored, .. } = *observation;
        let metadata = consumer.metadata();
        let observed = ObjectMeta {
            resource_version: metadata.resource_version.clone(),
            generation: metadata.generation,
            ..ObjectMeta::default()
        };
        let target = EventTarget::new(consumer.object.kind, metadata);
        Self { client, counters, certificate_needs, target, observed, stored }
    }

    /// Stops at the first step that fails. The plan's memory has noted the steps before it.
    pub(crate) async fn run(
        &self,
        plan: &mut Plan,
        permit: &mut WorkPermit<'_>,
    ) -> Result<(), ReconcileError> {
        let Plan { steps, reason, memory, .. } = plan;
        for step in &*steps {
            match step {
                Step::Store(store) => {
                    tracing::debug!("{}: {}", self.target.object, text::printable(reason));
                    self.write(store, MergePatch::default()).await?;
                }
                Step::UndoNudge(patch) => {
                    Box::pin(keda_nudge::write(self.client, &self.target.object, patch.clone()))
                        .await?;
                }
                Step::Event { reason, message } => self.emit(reason, message).await,
                Step::Act { action, store, .. } => {
                    match action {
                        Action::Restart { method, time, sources, .. } => {
                            // One patch holds the restart and its record, so neither comes alone.
                            self.write(store, method.patch(*time)).await?;
                            if *method == RestartMethod::TemplateAnnotation {
                                for (source, version) in sources {
                                    self.certificate_needs.note_restart(
                                        source,
                                        version,
                                        &restart_stamp(*time),
                                    );
                                }
                            }
                        }
                        // After a crash in between, a second refresh is harmless, and none is not.
                        Action::Refresh { pods, time } => {
                            memory.refresh_problem =
                                refresh::refresh_pods(self.client, permit, pods, *time).await?;
                            Box::pin(self.write_after_refresh(store)).await?;
                        }
                        Action::Nudge(patch) => {
                            Box::pin(self.nudge(store.add_to(patch.clone()), memory)).await?;
                        }
                    }
                    self.counters.count(action.taken());
                    self.emit(action.taken().event_reason(), reason).await;
                }
            }
            step.note_in(memory, Instant::now());
        }
        Ok(())
    }

    async fn write(
        &self,
        store: &StoredAnnotations,
        with: MergePatch,
    ) -> Result<(), ReconcileError> {
        let patch = store.add_to(with.if_unchanged(&self.observed));
        Ok(Box::pin(self.client.merge_patch(&self.target.object, patch)).await?)
    }

    /// A refresh takes over a second, in which a busy workload's status changes. Only a change of
    /// certshift's own annotations makes the record out of date.
    async fn write_after_refresh(&self, store: &StoredAnnotations) -> Result<(), ReconcileError> {
        match self.write(store, MergePatch::default()).await {
            Err(ReconcileError::Conflict) => {}
            result => return result,
        }
        let EventTarget { object, uid } = &self.target;
        let present = self.client.get_metadata(object).await?;
        let present =
            present.filter(|it| it.uid() == uid && StoredAnnotations::of(it) == self.stored);
        let patch = MergePatch::default().if_unchanged(&present.ok_or(ReconcileError::Conflict)?);
        Ok(self.client.merge_patch(object, store.add_to(patch)).await?)
    }

    async fn nudge(&self, patch: MergePatch, memory: &mut Memory) -> Result<(), ReconcileError> {
        let object = &self.target.object;
        let nudged = keda_nudge::write(self.client, object, patch).await?;
        // The API server drops a field that the CRD does not have, and the generation then stays the
        // same. The old fingerprint goes back, and the next plan reports the cause.
        if object.kind == Kind::ScaledObject
            && nudged.metadata.generation() == self.observed.generation()
        {
            memory.is_nudge_dropped = true;
            self.client.merge_patch(object, self.stored.add_to(MergePatch::default())).await?;
            return Err(ReconcileError::Conflict);
        }
        keda_nudge::undo(self.client, object, nudged).await
    }

    async fn emit(&self, reason: &str, message: &str) {
        tracing::info!("{}: {}", self.target.object, text::printable(message));
        Box::pin(self.target.emit(self.client, reason, message)).await;
    }
}
