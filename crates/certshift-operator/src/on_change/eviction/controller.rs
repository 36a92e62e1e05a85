//! Runs a reconciler for each namespace in which something asks for evictions.

use std::collections::BTreeSet;
use std::sync::Arc;

use certshift_core::Problem;
use certshift_kube::objects::Workload;
use certshift_kube::watch::WatchMonitor;
use certshift_kube::{Kind, ObjectRef};

use super::observe::EvictionCaches;
use super::reconciler::NamespaceReconciler;
use crate::on_change::shared::SharedByConsumers;
use crate::reconcile::{StatusMap, run_task_per_object};

pub(crate) struct EvictionController {
    shared: Arc<SharedByConsumers>,
    caches: Arc<EvictionCaches>,
    problems: StatusMap<Vec<Problem>>,
}

impl EvictionController {
    pub(in crate::on_change) fn start(shared: Arc<SharedByConsumers>) -> Self {
        let caches = Arc::new(EvictionCaches::start(&shared.readers.context));
        Self { shared, caches, problems: StatusMap::default() }
    }

    pub(crate) fn monitors(&self) -> Vec<WatchMonitor> {
        self.caches.monitors()
    }

    pub(crate) fn problems(&self) -> impl Iterator<Item = Problem> {
        self.problems.all().into_values().flatten()
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let readers = &self.shared.readers;
        let subscription = readers.context.index.subscription();
        for kind in [Kind::Pod, Kind::Namespace].into_iter().chain(Workload::KINDS) {
            subscription.subscribe(&kind.all_in(""));
        }
        let namespaces = || {
            let all: BTreeSet<_> = readers
                .caches
                .namespaces_that_may_evict()
                .chain(self.caches.namespaces_that_may_evict())
                .collect();
            self.caches.pods.set_namespaces(&Kind::Pod.all_in(""), all.clone());
            all.iter().map(|name| Kind::Namespace.named("", name)).collect()
        };
        let reconcile = |namespace: ObjectRef| {
            let problems = self.problems.entry(&namespace);
            NamespaceReconciler::new(self.shared.clone(), self.caches.clone(), namespace, problems)
                .run()
        };
        run_task_per_object(subscription, namespaces, reconcile).await;
    }
}
