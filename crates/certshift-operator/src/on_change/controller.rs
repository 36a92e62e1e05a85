//! Runs a reconciler for each consumer that has opted in, and shows them on the admin endpoint.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use certshift_core::Problem;
use certshift_files::lock;
use certshift_kube::watch::WatchMonitor;
use certshift_kube::{Kind, ObjectRef};
use certshift_runtime::Metrics;
use certshift_runtime::admin::AdminSource;
use serde_json::{Map, Value, json};

use super::apply::RolloutSlot;
use super::eviction::EvictionController;
use super::observe::{SharedReaders, UnfinishedRestart, membership_topic, unfinished_restarts};
use super::reconciler::ConsumerReconciler;
use super::shared::SharedByConsumers;
use crate::context::{Context, ResourceVersionCache};
use crate::reconcile::{RETRY_BACKOFF, run_task_per_object};
use futures_util::future::OptionFuture;

/// A kind whose list keeps failing must not stop the delivery to all others.
const RESUME_RETRIES: u32 = 5;

pub(crate) struct OnChangeController {
    shared: Arc<SharedByConsumers>,
    evictions: Option<Arc<EvictionController>>,
}

impl OnChangeController {
    /// Starts the watches. Nothing is reconciled until `run`.
    pub(crate) fn start(context: &Arc<Context>, secrets: Arc<ResourceVersionCache>) -> Self {
        let shared = Arc::new(SharedByConsumers::start(context, secrets));
        let evictions =
            context.settings.evicts().then(|| Arc::new(EvictionController::start(shared.clone())));
        Self { shared, evictions }
    }

    pub(crate) fn monitors(&self) -> Vec<WatchMonitor> {
        let evictions = self.evictions.iter().flat_map(|it| it.monitors());
        self.shared.readers.caches.monitors().into_iter().chain(evictions).collect()
    }

    pub(crate) async fn run(&self) {
        let (shared, readers) = (&self.shared, &self.shared.readers);
        // Another leader may have made a new key meanwhile.
        readers.key.clear().await;
        // Wait for the caches to sync; otherwise the initial lists would requeue every consumer.
        readers.caches.wait_for_first_lists().await;
        let subscription = readers.context.index.subscription();
        subscription.subscribe(membership_topic());
        subscription.subscribe(&Kind::Namespace.all_in(""));
        let resumed = Mutex::new(self.resume_rollouts().await);
        let consumers = || {
            let consumers = readers.caches.opted_in_consumers();
            lock(&resumed).retain(|object, _| consumers.contains(object));
            consumers
        };
        let reconcile = |object: ObjectRef| {
            let resumed = lock(&resumed).remove(&object);
            ConsumerReconciler::new(shared.clone(), object, resumed).run()
        };
        let evictions = OptionFuture::from(self.evictions.clone().map(EvictionController::run));
        tokio::join!(run_task_per_object(subscription, consumers, reconcile), evictions);
    }

    /// Gives slots to the restarts that an earlier leader began, before any task can ask for one.
    /// This happens only here, so no workload can claim a slot later by looking restarted.
    async fn resume_rollouts(&self) -> BTreeMap<ObjectRef, (UnfinishedRestart, RolloutSlot)> {
        let SharedReaders { context, caches, .. } = &self.shared.readers;
        let mut resumed = BTreeMap::new();
        let mut backoff = RETRY_BACKOFF;
        let mut restarts = unfinished_restarts(context).await;
        for _ in 0..RESUME_RETRIES {
            if restarts.is_err() {
                tokio::time::sleep(backoff.pause()).await;
                restarts = unfinished_restarts(context).await;
            }
        }
        let restarts = restarts.unwrap_or_else(|error| {
            tracing::warn!("earlier restarts are not counted: {}", Problem::from(error));
            Vec::new()
        });
        let consumers = caches.opted_in_consumers();
        for restart in restarts.into_iter().filter(|it| consumers.contains(&it.object)) {
            let mut slot = RolloutSlot::None;
            if restart.age < context.settings.on_change.rollout_timeout {
                slot.request(&self.shared.slots, &restart.object.namespace);
            }
            let slot = if slot.is_held() { slot } else { RolloutSlot::None };
            resumed.insert(restart.object.clone(), (restart, slot));
        }
        resumed
    }

    fn consumer_count(&self) -> usize {
        self.shared.problems.all().len()
    }
}

impl AdminSource for OnChangeController {
    fn problems(&self) -> Vec<Problem> {
        let evictions = self.evictions.iter().flat_map(|it| it.problems());
        self.shared.problems.all().into_values().flatten().chain(evictions).collect()
    }

    fn status(&self, status: &mut Map<String, Value>) {
        let own = json!({
            "consumers": self.consumer_count(),
            "rollouts": self.shared.slots.held(),
            "waiting": self.shared.slots.waiting(),
            "actions": Value::from_iter(self.shared.actions.all()),
        });
        status.insert("on_change".into(), own);
    }

    fn metrics(&self, metrics: &mut Metrics) {
        for (action, count) in self.shared.actions.all() {
            let help = "Actions taken because a Secret or ConfigMap changed";
            metrics.counter("certshift_change_actions", help, &[("action", &action)], count);
        }
        let help = "Workloads and KEDA objects that are followed";
        metrics.gauge("certshift_change_consumers", help, &[], self.consumer_count());
        for (state, count) in
            [("running", self.shared.slots.held()), ("waiting", self.shared.slots.waiting())]
        {
            let help = "Rollouts that certshift began or has queued";
            metrics.gauge("certshift_rollouts", help, &[("state", &state)], count);
        }
    }
}
