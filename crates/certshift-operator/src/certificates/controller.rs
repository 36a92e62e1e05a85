//! Runs a reconciler for each `ServiceCertificate`, and shows them all on the admin endpoint.

use std::sync::Arc;

use certshift_core::Problem;
use certshift_kube::Kind;
use certshift_kube::service_certificate::{ConditionStatus, ServiceCertificateStatus};
use certshift_kube::watch::WatchMonitor;
use certshift_runtime::admin::AdminSource;
use certshift_runtime::{Labels, Metrics, RotationMetrics};
use serde_json::{Map, Value, json};

use super::observe::CertificateCaches;
use super::reconciler::{CertificateReconciler, SharedByCertificates};
use crate::context::Context;
use crate::delivery::CertificateNeedsMap;
use crate::reconcile::{StatusMap, run_task_per_object};

pub(crate) struct CertificateController {
    shared: SharedByCertificates,
}

impl CertificateController {
    /// Starts the watches. Nothing is reconciled until `run`.
    pub(crate) fn start(context: &Arc<Context>, certificate_needs: &CertificateNeedsMap) -> Self {
        let shared = SharedByCertificates {
            context: context.clone(),
            caches: Arc::new(CertificateCaches::start(context)),
            counters: Arc::default(),
            certificate_needs: certificate_needs.clone(),
            statuses: StatusMap::default(),
        };
        Self { shared }
    }

    pub(crate) fn monitors(&self) -> Vec<WatchMonitor> {
        self.shared.caches.monitors()
    }

    pub(crate) async fn run(&self) {
        let subscription = self.shared.context.index.subscription();
        subscription.subscribe(&Kind::ServiceCertificate.all_in(""));
        let resources =
            || self.shared.caches.resources.all().into_iter().map(|(object, _)| object).collect();
        let reconcile = |object| CertificateReconciler::new(self.shared.clone(), object).run();
        run_task_per_object(subscription, resources, reconcile).await;
    }
}

impl AdminSource for CertificateController {
    fn problems(&self) -> Vec<Problem> {
        self.shared.statuses.all().into_values().flat_map(|status| status.problems).collect()
    }

    fn status(&self, status: &mut Map<String, Value>) {
        let each = self.shared.statuses.all().into_iter().map(|(object, status)| {
            json!({ "namespace": object.namespace, "name": object.name, "status": status })
        });
        status.insert("service_certificates".into(), each.collect());
    }

    fn metrics(&self, metrics: &mut Metrics) {
        self.shared.counters.metrics(metrics);
        for (object, status) in self.shared.statuses.all() {
            add_metrics(
                &status,
                &[("namespace", &object.namespace), ("name", &object.name)],
                metrics,
            );
        }
    }
}

fn add_metrics(status: &ServiceCertificateStatus, labels: Labels<'_>, metrics: &mut Metrics) {
    for condition in &status.conditions {
        metrics.gauge(
            "certshift_service_certificate_condition",
            "1 while a condition of a ServiceCertificate is true",
            &[labels, &[("condition", &condition.kind)]].concat(),
            condition.status == ConditionStatus::True,
        );
    }
    let Some((phase, since)) = status.phase.zip(status.since) else { return };
    let rotation = RotationMetrics {
        phase,
        since,
        held: status.held_by.len(),
        consumers: &status.consumers,
        leaves: status.leaf.as_slice(),
        authorities: &status.authorities,
    };
    rotation.metrics(labels, metrics);
}
