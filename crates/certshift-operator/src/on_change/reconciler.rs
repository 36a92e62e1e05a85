//! The task that reconciles one workload or KEDA object.

use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::{Code, Problem, duration, text};
use certshift_kube::annotations::NUDGING;
use certshift_kube::events::EventTarget;
use certshift_kube::objects::{ObjectMetaExt, Workload};
use certshift_kube::patch::MergePatch;
use certshift_kube::watch::Subscription;
use certshift_kube::{Kind, ObjectRef};
use jiff::Timestamp;
use tokio::sync::SemaphorePermit;

use super::actions::{ActionResult, ActionRunner};
use super::apply::{self, FingerprintStore, RolloutEvent, RolloutTracker};
use super::fingerprint::ConsumerFingerprint;
use super::observe::{Consumer, ConsumerObject, Input, SubscribingReader, read_inputs};
use super::plan::{Change, Debouncer};
use super::shared::SharedByConsumers;
use crate::delivery::OnChangePolicy;
use crate::reconcile::{ProblemReporter, RETRY_BACKOFF, ReconcileError, StatusMapEntry};

/// A workload's status wakes nobody, so a stuck rollout is checked this often.
const STUCK_ROLLOUT_INTERVAL: Duration = Duration::from_secs(30);
/// A change waits this long for the caBundles. By then the kubelet updates the volume anyway.
const MAX_INJECTION_WAIT: Duration = Duration::from_secs(60);
const INJECTION_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// When to reconcile again if nothing changes meanwhile. `None` means only after a change.
type RequeueAfter = Option<Duration>;

pub(super) struct ConsumerReconciler {
    shared: Arc<SharedByConsumers>,
    /// The UID is empty until the consumer has been read.
    event_target: EventTarget,
    subscription: Subscription,
    debouncer: Debouncer<ConsumerFingerprint>,
    fingerprints: FingerprintStore,
    rollouts: RolloutTracker,
    /// What the last reconcile found wrong.
    problems: Vec<Problem>,
    /// What the last action left wrong. It is reported until the next action.
    last_action_problem: Option<Problem>,
    status: StatusMapEntry<Vec<Problem>>,
    reporter: ProblemReporter,
}

impl ConsumerReconciler {
    pub(super) fn new(shared: Arc<SharedByConsumers>, object: ObjectRef) -> Self {
        Self {
            subscription: shared.context.index.subscription(),
            debouncer: Debouncer::default(),
            fingerprints: FingerprintStore::default(),
            rollouts: RolloutTracker::new(
                shared.slots.clone(),
                shared.context.settings.on_change.rollout_timeout,
            ),
            problems: Vec::new(),
            last_action_problem: None,
            status: shared.problems.entry(&object),
            reporter: ProblemReporter::default(),
            event_target: EventTarget { object, uid: String::new() },
            shared,
        }
    }

    /// Large futures are boxed here, so that the many tasks that are idle stay small.
    pub(super) async fn run(mut self) {
        let mut backoff = RETRY_BACKOFF;
        loop {
            let requeue_after = match self.reconcile_with_permit().await {
                Ok(requeue_after) => {
                    backoff = RETRY_BACKOFF;
                    requeue_after
                }
                Err(error) => {
                    if let ReconcileError::Problem(problem) = error {
                        self.problems.push(problem);
                    }
                    Some(backoff.pause())
                }
            };
            self.rollouts.release_unused_slot();
            Box::pin(self.report_problems()).await;
            self.wait(requeue_after).await;
        }
    }

    /// Every consumer queues here at start-up, so the large future is allocated only after the wait.
    async fn reconcile_with_permit(&mut self) -> Result<RequeueAfter, ReconcileError> {
        let shared = self.shared.clone();
        self.problems.clear();
        shared.caches.require_synced().await?;
        // The semaphore is never closed.
        let permit = shared.observation_permits.acquire().await.ok();
        Box::pin(self.reconcile(permit)).await
    }

    async fn reconcile(
        &mut self,
        permit: Option<SemaphorePermit<'_>>,
    ) -> Result<RequeueAfter, ReconcileError> {
        let shared = self.shared.clone();
        let context = &*shared.context;
        let object = &self.event_target.object;
        let namespace = Kind::Namespace.named("", &object.namespace);
        self.subscription.clear();
        self.subscription.subscribe(&namespace);
        let reader =
            SubscribingReader { client: &context.client, subscription: Some(&self.subscription) };
        let Some(content) = reader.get(object).await? else { return Ok(None) };
        let consumer = Consumer::new(reader, object.kind, content).await?;
        if let (ConsumerObject::Keda(scaled), Some(client)) = (&consumer.content, context.writer())
            && scaled.metadata.annotation(NUDGING).is_some()
        {
            apply::undo_nudge(client, object, scaled).await?;
            return Ok(Some(Duration::ZERO));
        }

        let is_first_read = self.event_target.uid != consumer.metadata().uid();
        consumer.metadata().uid().clone_into(&mut self.event_target.uid);
        let defaults = shared.caches.defaults_of(&namespace);
        let Some(policy) =
            consumer.policy(&defaults, context.settings.on_change.reloader_annotations)?
        else {
            return self.opt_out(&consumer).await;
        };
        let key = shared.key.get(context).await?;
        let existing = |kind| shared.caches.sources_in(kind, &namespace.name);
        let mut dependencies =
            consumer.dependencies(reader, &shared.keda, Some(&policy), &existing).await?;
        let inputs = read_inputs(reader, &consumer, &policy, &key, &mut dependencies).await?;
        drop(permit);

        let is_incomplete = dependencies.is_incomplete();
        self.problems = dependencies.problems;
        match consumer.workload() {
            Some(Workload { is_rolled_out: true, .. }) => {
                self.last_action_problem.take_if(|problem| problem.code == Code::RolloutStuck);
            }
            Some(workload) if is_first_read => {
                self.rollouts.resume(&namespace.name, workload, Timestamp::now())
            }
            _ => {}
        }
        if is_incomplete {
            self.rollouts.leave_queue();
            return Ok(None);
        }
        let fingerprint = key.fingerprint(inputs.iter().map(|input| &input.fingerprint));
        match Change::find(self.fingerprints.load(&consumer, &key).as_ref(), &inputs) {
            Some(change) => self.deliver(&consumer, &policy, &change, &fingerprint).await,
            None => {
                self.record_unchanged(&consumer, Some(&fingerprint).filter(|_| !inputs.is_empty()))
                    .await
            }
        }
    }

    /// Removes the fingerprint; otherwise opting in again would act on all that changed in between.
    async fn opt_out(&mut self, consumer: &Consumer) -> Result<RequeueAfter, ReconcileError> {
        self.rollouts.leave_queue();
        self.last_action_problem = None;
        self.fingerprints
            .save(self.shared.context.writer(), consumer, None, MergePatch::default())
            .await?;
        Ok(None)
    }

    /// Stores the fingerprint, which may have gained or lost references without any content changing.
    async fn record_unchanged(
        &mut self,
        consumer: &Consumer,
        fingerprint: Option<&ConsumerFingerprint>,
    ) -> Result<RequeueAfter, ReconcileError> {
        self.debouncer.clear_pending();
        self.rollouts.leave_queue();
        self.fingerprints
            .save(self.shared.context.writer(), consumer, fingerprint, MergePatch::default())
            .await?;
        let is_stuck = self
            .last_action_problem
            .as_ref()
            .is_some_and(|problem| problem.code == Code::RolloutStuck);
        Ok(is_stuck.then_some(STUCK_ROLLOUT_INTERVAL))
    }

    async fn deliver(
        &mut self,
        consumer: &Consumer,
        policy: &OnChangePolicy,
        change: &Change<'_>,
        fingerprint: &ConsumerFingerprint,
    ) -> Result<RequeueAfter, ReconcileError> {
        if let Some(wait) = self.time_until_due(policy, change, fingerprint, Instant::now()) {
            return Ok(Some(wait));
        }
        let Self { shared, fingerprints, rollouts, .. } = self;
        match (ActionRunner {
            shared,
            consumer,
            policy,
            change,
            fingerprint,
            fingerprints,
            rollouts,
        })
        .run()
        .await?
        {
            ActionResult::Queued => {}
            ActionResult::Skipped { problem } => {
                self.debouncer.clear_pending();
                self.last_action_problem = problem.or(self.last_action_problem.take());
            }
            ActionResult::Taken { action, summary, problem } => {
                self.debouncer.record_action(Instant::now());
                self.last_action_problem = problem;
                if self.shared.context.settings.dry_run {
                    tracing::info!(
                        "{}: would {}",
                        self.event_target.object,
                        text::printable(&summary)
                    );
                } else {
                    self.shared.actions.count(action);
                    self.emit_event(action.event_reason(), &summary).await;
                }
            }
        }
        Ok(None)
    }

    /// Returns `None` once `change` is due.
    fn time_until_due(
        &mut self,
        policy: &OnChangePolicy,
        change: &Change<'_>,
        fingerprint: &ConsumerFingerprint,
        now: Instant,
    ) -> Option<Duration> {
        let quiet =
            change.quiet_time(self.shared.context.settings.on_change.debounce) + policy.delay;
        let left = self.debouncer.time_left(fingerprint, change.required_action, quiet, now);
        if !left.is_zero() {
            self.problems.extend(
                self.debouncer.is_backing_off().then(|| change.flapping(&self.event_target.object)),
            );
            return Some(left);
        }
        // Hurrying Pods to a leaf that a caBundle does not trust yet would bring an outage forward.
        let awaits_injection = |input: &&Input| {
            let is_pending = |source| {
                let needs = self.shared.certificate_needs.get(source);
                needs.is_some_and(|it| !it.deliverable.allows(input.source_version.as_deref()))
            };
            input.source.as_ref().is_some_and(is_pending)
        };
        let may_wait = self.debouncer.pending_for(now) < policy.delay + MAX_INJECTION_WAIT;
        (may_wait && change.inputs.iter().any(awaits_injection)).then_some(INJECTION_POLL_INTERVAL)
    }

    async fn report_problems(&mut self) {
        self.problems.extend(self.last_action_problem.clone());
        self.status.set(self.problems.clone());
        self.reporter
            .report(self.shared.context.writer(), &self.event_target, &self.problems)
            .await;
    }

    /// Returns when something changes, `requeue_after` is over, a slot is granted or a rollout ends.
    async fn wait(&mut self, requeue_after: RequeueAfter) {
        let event = tokio::select! {
            () = self.subscription.changed(requeue_after) => return,
            event = self.rollouts.next_event(&self.shared.context.client, &self.event_target.object) => event,
        };
        match event {
            RolloutEvent::Finished(elapsed) => {
                let elapsed = duration::format(Duration::from_secs(elapsed.as_secs()));
                Box::pin(self.emit_event(
                    "RolledOut",
                    &format!("its restart has finished, after {elapsed}"),
                ))
                .await;
            }
            RolloutEvent::Failed(problem) => self.last_action_problem = Some(problem),
            RolloutEvent::SlotGranted | RolloutEvent::Abandoned => {}
        }
    }

    async fn emit_event(&self, reason: &str, message: &str) {
        tracing::info!("{}: {}", self.event_target.object, text::printable(message));
        if let Some(client) = self.shared.context.writer() {
            self.event_target.emit(client, reason, message).await;
        }
    }
}
