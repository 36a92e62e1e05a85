//! Runs a reconciler for each consumer that has opted in, and shows them on the admin endpoint.

use std::sync::Arc;

use certshift_core::Problem;
use certshift_kube::Kind;
use certshift_kube::watch::WatchMonitor;
use certshift_runtime::Metrics;
use certshift_runtime::admin::AdminSource;
use serde_json::{Map, Value, json};

use super::observe::Consumer;
use super::reconciler::ConsumerReconciler;
use super::shared::SharedByConsumers;
use crate::context::{Context, ResourceVersionCache};
use crate::delivery::CertificateNeedsMap;
use crate::reconcile::run_task_per_object;

pub(crate) struct OnChangeController {
    shared: Arc<SharedByConsumers>,
}

impl OnChangeController {
    /// Starts the watches. Nothing is reconciled until `run`.
    pub(crate) fn start(
        context: &Arc<Context>,
        secrets: Arc<ResourceVersionCache>,
        certificate_needs: &CertificateNeedsMap,
    ) -> Self {
        Self { shared: Arc::new(SharedByConsumers::start(context, secrets, certificate_needs)) }
    }

    pub(crate) fn monitors(&self) -> Vec<WatchMonitor> {
        self.shared.caches.monitors()
    }

    pub(crate) async fn run(&self) {
        let shared = &self.shared;
        // Another leader may have made a new key meanwhile.
        shared.key.clear().await;
        // Wait for the caches to sync; otherwise the initial lists would requeue every consumer.
        shared.caches.wait_for_first_lists().await;
        let subscription = shared.context.index.subscription();
        for kind in Consumer::kinds().chain([Kind::Namespace]) {
            subscription.subscribe(&kind.all_in(""));
        }
        let reconcile = |object| ConsumerReconciler::new(shared.clone(), object).run();
        run_task_per_object(subscription, || shared.caches.opted_in_consumers(), reconcile).await;
    }

    fn consumer_count(&self) -> usize {
        self.shared.problems.all().len()
    }
}

impl AdminSource for OnChangeController {
    fn problems(&self) -> Vec<Problem> {
        self.shared.problems.all().into_values().flatten().collect()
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
