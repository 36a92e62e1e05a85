//! Runs a reconciler for each `ClusterAuthority`, and shows them all on the admin endpoint.

use std::sync::Arc;

use certshift_core::Problem;
use certshift_kube::Kind;
use certshift_kube::cluster_authority::{ClusterAuthorityStatus, Counts};
use certshift_kube::conditions::{ConditionStatus, HasConditions};
use certshift_runtime::admin::AdminSource;
use certshift_runtime::{Labels, Metrics, RotationMetrics};
use serde_json::{Map, Value, json};

use super::reconciler::{AdminView, AuthorityReconciler};
use crate::certificates::SharedByCertificates;
use crate::reconcile::{StatusMap, run_task_per_object};

pub(crate) struct AuthorityController {
    shared: Arc<SharedByCertificates>,
    admin_views: StatusMap<AdminView>,
}

impl AuthorityController {
    pub(crate) fn new(shared: Arc<SharedByCertificates>) -> Self {
        Self { shared, admin_views: StatusMap::default() }
    }

    pub(crate) async fn run(&self) {
        let Some(resources) = &self.shared.caches.shared_cas.resources else { return };
        let subscription = self.shared.context.index.subscription();
        subscription.subscribe(&Kind::ClusterAuthority.all_in(""));
        let all = || resources.all().into_iter().map(|(object, _)| object).collect();
        let reconcile = |object| {
            let view = self.admin_views.entry(&object);
            AuthorityReconciler::new(self.shared.clone(), object, view).run()
        };
        run_task_per_object(subscription, all, reconcile).await;
    }
}

impl AdminSource for AuthorityController {
    fn problems(&self) -> Vec<Problem> {
        self.admin_views.all().into_values().flat_map(|view| view.problems).collect()
    }

    fn status(&self, status: &mut Map<String, Value>) {
        let each = self
            .admin_views
            .all()
            .into_iter()
            .map(|(object, view)| json!({ "name": object.name, "status": view.status }));
        status.insert("cluster_authorities".into(), each.collect());
    }

    fn metrics(&self, metrics: &mut Metrics) {
        for (object, view) in self.admin_views.all() {
            add_metrics(&view.status, &[("cluster_authority", &object.name)], metrics);
        }
    }
}

fn add_metrics(status: &ClusterAuthorityStatus, labels: Labels<'_>, metrics: &mut Metrics) {
    for condition in status.health_conditions() {
        metrics.gauge(
            "certshift_cluster_authority_condition",
            "1 while a condition of a ClusterAuthority is true",
            &[labels, &[("condition", &condition.kind)]].concat(),
            condition.status == ConditionStatus::True,
        );
    }
    let Some((phase, since)) = status.phase.zip(status.since) else { return };
    let Counts { namespaces, certificates, held_by, .. } = status.counts;
    for (kind, count) in [("namespace", namespaces), ("certificate", certificates)] {
        let help = "Namespaces and certificates that use a ClusterAuthority";
        metrics.gauge(
            "certshift_cluster_authority_users",
            help,
            &[labels, &[("kind", &kind)]].concat(),
            count,
        );
    }
    let rotation = RotationMetrics {
        phase,
        since,
        held: held_by,
        consumers: &status.consumers,
        leaves: &[],
        authorities: &status.authorities,
    };
    rotation.metrics(labels, metrics);
}
