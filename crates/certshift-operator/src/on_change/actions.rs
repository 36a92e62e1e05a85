//! Takes the action that a change calls for, and records it.

use certshift_core::{Problem, text};
use certshift_kube::annotations::FINGERPRINT;
use certshift_kube::objects::Workload;
use certshift_kube::patch::MergePatch;
use jiff::Timestamp;

use super::apply::{self, FingerprintStore, RolloutTracker};
use super::fingerprint::ConsumerFingerprint;
use super::observe::{Consumer, ConsumerObject, ScaledResource};
use super::plan::{ActionTaken, Change, is_paused_in_keda, nudge_patch};
use super::shared::SharedByConsumers;
use crate::delivery::{OnChangePolicy, RequiredAction, RestartMethod};
use crate::reconcile::ReconcileError;

/// Restarts, refreshes or nudges one consumer after a change, and stores its new fingerprint.
pub(super) struct ActionRunner<'a> {
    pub(super) shared: &'a SharedByConsumers,
    pub(super) consumer: &'a Consumer,
    pub(super) policy: &'a OnChangePolicy,
    pub(super) change: &'a Change<'a>,
    /// The fingerprint of the present content, which is stored with the action.
    pub(super) fingerprint: &'a ConsumerFingerprint,
    pub(super) fingerprints: &'a mut FingerprintStore,
    pub(super) rollouts: &'a mut RolloutTracker,
}

pub(super) enum ActionResult {
    /// The restart waits in the queue for a slot, and nothing was written.
    Queued,
    /// The new fingerprint was stored, and no action was needed or possible.
    Skipped { problem: Option<Problem> },
    /// `summary` completes the sentence "certshift would …".
    Taken { action: ActionTaken, summary: String, problem: Option<Problem> },
}

impl ActionRunner<'_> {
    pub(super) async fn run(mut self) -> Result<ActionResult, ReconcileError> {
        match (&self.consumer.content, self.change.required_action) {
            (ConsumerObject::Keda(scaled), _) if is_paused_in_keda(&scaled.metadata) => {
                self.skip().await
            }
            (ConsumerObject::Keda(scaled), _) => self.nudge(scaled).await,
            (ConsumerObject::Workload(_), RequiredAction::Restart)
                if self.consumer.follows_template_owner =>
            {
                self.skip().await
            }
            (ConsumerObject::Workload(workload), RequiredAction::Restart) => {
                self.restart(workload).await
            }
            (ConsumerObject::Workload(workload), _) => self.refresh(workload).await,
        }
    }

    async fn skip(&mut self) -> Result<ActionResult, ReconcileError> {
        self.save_fingerprint(MergePatch::default()).await?;
        Ok(ActionResult::Skipped { problem: None })
    }

    async fn restart(&mut self, workload: &Workload) -> Result<ActionResult, ReconcileError> {
        let object = &self.consumer.object;
        let replaces_pods =
            workload.paused_reason.is_none() && !self.shared.context.settings.dry_run;
        if replaces_pods && !self.rollouts.try_acquire_slot(&object.namespace) {
            return Ok(ActionResult::Queued);
        }
        let method = RestartMethod::of(object.kind, workload, self.policy);
        self.save_fingerprint(method.patch(Timestamp::now())).await?;
        self.rollouts.begin(method);
        let note = workload
            .paused_reason
            .map(|why| format!("; its Pods stay for now, since {why}"))
            .unwrap_or_default();
        let summary = format!("restart, because {} changed{note}", self.change.names());
        Ok(ActionResult::Taken { action: ActionTaken::Restart, summary, problem: None })
    }

    /// The Pods are refreshed before the fingerprint is stored: after a crash in between, refreshing
    /// them twice is harmless, and never refreshing them is not.
    async fn refresh(&mut self, workload: &Workload) -> Result<ActionResult, ReconcileError> {
        let sources = self.change.refreshable_sources();
        let refreshed = apply::refresh_pods(&self.shared.context, workload, &sources).await?;
        self.save_fingerprint(MergePatch::default()).await?;
        let problem = self.change.undeliverable(&self.consumer.object).or(refreshed.refusal);
        if sources.is_empty() {
            return Ok(ActionResult::Skipped { problem });
        }
        let pods = text::count(refreshed.pod_count, "Pod");
        let summary =
            format!("update the volumes of {pods}, because {} changed", self.change.names());
        Ok(ActionResult::Taken { action: ActionTaken::Reload, summary, problem })
    }

    async fn nudge(&mut self, scaled: &ScaledResource) -> Result<ActionResult, ReconcileError> {
        let (context, object) = (&self.shared.context, &self.consumer.object);
        let patch =
            nudge_patch(object, scaled, self.shared.keda.detect(&context.client).await?.version)?;
        match context.writer() {
            Some(client) => {
                let patch = patch.annotation(FINGERPRINT, Some(&self.fingerprint.to_string()));
                apply::nudge(client, object, scaled, patch).await?;
            }
            None => self.save_fingerprint(patch).await?,
        }
        let summary =
            format!("have KEDA rebuild its scalers, because {} changed", self.change.names());
        Ok(ActionResult::Taken { action: ActionTaken::Nudge, summary, problem: None })
    }

    async fn save_fingerprint(&mut self, with: MergePatch) -> Result<(), ReconcileError> {
        let writer = self.shared.context.writer();
        Ok(self.fingerprints.save(writer, self.consumer, Some(self.fingerprint), with).await?)
    }
}
