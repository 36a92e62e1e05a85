//! The task that reconciles one workload or KEDA object: it observes, plans and applies.

use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::Problem;
use certshift_kube::ObjectRef;
use certshift_kube::events::EventTarget;
use certshift_kube::objects::ObjectMetaExt;
use jiff::Timestamp;

use super::apply::{DryRun, RolloutSlot, StepRunner, WorkPermit};
use super::observe::{Observation, Observer, UnfinishedRestart, membership_topic};
use super::plan::{Memory, Need, Now, Plan, Timing, plan};
use super::shared::SharedByConsumers;
use crate::reconcile::{ProblemReporter, RETRY_BACKOFF, ReconcileError, StatusMapEntry};

/// When to reconcile again if nothing changes meanwhile. `None` means only after a change.
type RequeueAfter = Option<Duration>;

pub(super) struct ConsumerReconciler {
    shared: Arc<SharedByConsumers>,
    /// The UID is empty until the consumer has been read.
    target: EventTarget,
    observer: Observer,
    memory: Memory,
    slot: RolloutSlot,
    dry_run: Option<Box<DryRun>>,
    /// What the last reconcile found wrong.
    problems: Vec<Problem>,
    status: StatusMapEntry<Vec<Problem>>,
    reporter: ProblemReporter,
}

impl ConsumerReconciler {
    /// `resumed` is a restart that an earlier leader began, with the slot that was kept for it.
    pub(super) fn new(
        shared: Arc<SharedByConsumers>,
        object: ObjectRef,
        resumed: Option<(UnfinishedRestart, RolloutSlot)>,
    ) -> Self {
        let (context, mut memory) = (&shared.readers.context, Memory::default());
        let slot = resumed.map_or(RolloutSlot::None, |(restart, slot)| {
            memory.resume_rollout(restart.method, restart.age, Instant::now());
            slot
        });
        Self {
            observer: Observer::new(&context.index),
            dry_run: context.settings.dry_run.then(Box::default),
            problems: Vec::new(),
            status: shared.problems.entry(&object),
            reporter: ProblemReporter::default(),
            target: EventTarget { object, uid: String::new() },
            memory,
            slot,
            shared,
        }
    }

    /// Every consumer queues here at once after a change of a shared Secret. So the large futures
    /// are allocated only under a permit, and the tasks that wait or are idle stay small.
    pub(super) async fn run(mut self) {
        let (shared, namespace) = (self.shared.clone(), self.target.object.namespace.clone());
        let mut backoff = RETRY_BACKOFF;
        loop {
            let synced = shared.readers.caches.require_synced().await;
            let mut permit = WorkPermit::acquire(&shared.work, &namespace).await;
            self.problems.clear();
            let result = match synced {
                Ok(()) => Box::pin(self.reconcile(&mut permit)).await,
                Err(problem) => Err(problem.into()),
            };
            let requeue_after = match result {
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
            // A slot that was granted but not used goes to the next workload in the queue.
            if self.slot.is_held() && self.memory.rollout.is_none() {
                self.slot = RolloutSlot::None;
            }
            Box::pin(self.report_problems()).await;
            drop(permit);
            self.wait(requeue_after).await;
        }
    }

    async fn reconcile(
        &mut self,
        permit: &mut WorkPermit<'_>,
    ) -> Result<RequeueAfter, ReconcileError> {
        let shared = self.shared.clone();
        let readers = &shared.readers;
        let Some(mut observation) = Box::pin(self.observe()).await? else {
            (self.memory, self.slot) = Default::default();
            readers.context.index.notify(membership_topic());
            return Ok(None);
        };
        let mut plan = Box::pin(self.plan(&mut observation)).await?;
        self.problems = std::mem::take(&mut plan.problems);
        if !plan.follows_progress {
            self.observer.ignore_progress(&self.target.object);
        }
        let result = match &mut self.dry_run {
            Some(dry_run) => {
                dry_run.print(&self.target.object, &mut plan);
                Ok(())
            }
            None => {
                let (client, needs) = (&readers.context.client, &readers.context.certificate_needs);
                StepRunner::new(client, &shared.actions, needs, observation)
                    .run(&mut plan, permit)
                    .await
            }
        };
        self.memory = plan.memory;
        result.map(|()| plan.requeue_after)
    }

    async fn observe(&mut self) -> Result<Option<Box<Observation>>, ReconcileError> {
        let found = self.observer.observe(&self.shared.readers, &self.target.object).await?;
        let Some(mut observation) = found else { return Ok(None) };
        let uid = observation.consumer.metadata().uid();
        // A workload that was created again inherits neither a slot nor a place in the queue.
        if !self.target.uid.is_empty() && self.target.uid != uid {
            (self.memory, self.slot) = Default::default();
        }
        uid.clone_into(&mut self.target.uid);
        if let Some(stored) = self.dry_run.as_ref().and_then(|it| it.stored.clone()) {
            observation.stored = stored;
        }
        Ok(Some(Box::new(observation)))
    }

    /// Plans again after each need of the plan that can be met at once.
    async fn plan(&mut self, observation: &mut Observation) -> Result<Plan, ReconcileError> {
        let settings = &self.shared.readers.context.settings.on_change;
        let timing =
            Timing { debounce: settings.debounce, rollout_timeout: settings.rollout_timeout };
        loop {
            self.memory.has_slot = self.slot.is_held();
            let now = Now { wall: Timestamp::now(), monotonic: Instant::now() };
            let plan = plan(observation, &self.memory, timing, now);
            if plan.needs == Some(Need::Pods) {
                observation.pods = self.shared.readers.pods(observation).await?;
                continue;
            }
            let needs_slot = plan.needs == Some(Need::RolloutSlot);
            let keeps_slot = if self.slot.is_held() { plan.memory.has_slot } else { needs_slot };
            if !keeps_slot {
                self.slot = RolloutSlot::None;
            }
            if needs_slot {
                self.slot.request(&self.shared.slots, &self.target.object.namespace);
                // If a rollout has just ended, this plan must be applied before the next begins.
                let has_ended = self.memory.rollout.is_some() && plan.memory.rollout.is_none();
                if self.slot.is_held() && has_ended {
                    return Ok(Plan { requeue_after: Some(Duration::ZERO), ..plan });
                } else if self.slot.is_held() {
                    continue;
                }
            }
            return Ok(plan);
        }
    }

    async fn report_problems(&mut self) {
        self.problems.extend(self.memory.last_problem.clone());
        self.problems.extend(self.memory.refresh_problem.clone());
        self.status.set(self.problems.clone());
        let writer = self.shared.readers.context.writer();
        self.reporter.report(writer, &self.target, &self.problems).await;
    }

    /// Returns when something that matters changes, `requeue_after` is over or a slot is granted.
    async fn wait(&mut self, requeue_after: RequeueAfter) {
        let Self { shared, observer, slot, target, .. } = self;
        let timeout = shared.readers.context.settings.on_change.rollout_timeout;
        let began = Instant::now();
        loop {
            let left = requeue_after.map(|after| after.saturating_sub(began.elapsed()));
            tokio::select! {
                () = observer.object_changed(left) => return,
                () = slot.granted(timeout) => return,
                () = observer.source_written() => {}
            }
            let _permit = WorkPermit::acquire(&shared.work, &target.object.namespace).await;
            if Box::pin(observer.sources_differ(&shared.readers)).await {
                return;
            }
        }
    }
}
