//! Runs a reconciler for each `ServiceCertificate`, and shows them all on the admin endpoint.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use certshift_core::Problem;
use certshift_kube::Kind;
use certshift_kube::conditions::{ConditionStatus, HasConditions};
use certshift_kube::service_certificate::ServiceCertificateStatus;
use certshift_kube::watch::WatchMonitor;
use certshift_runtime::admin::AdminSource;
use certshift_runtime::{Labels, Metrics, RotationCounters, RotationMetrics};
use serde_json::{Map, Value, json};

use super::observe::CertificateCaches;
use super::reconciler::{CertificateReconciler, SharedByCertificates};
use super::unused_state;
use crate::context::{Context, ResourceVersionCache};
use crate::pod_evidence::{Permits, PlanSettings};
use crate::reconcile::{FairSemaphore, StatusMap, run_task_per_object};
use crate::settings::ControllerName;

/// This many certificates may be using the API server at a time.
const MAX_RECONCILES: usize = 16;
/// This many Pods may be in a probe at a time.
const MAX_PROBES: usize = 128;

pub(crate) struct CertificateController {
    pub(crate) shared: Arc<SharedByCertificates>,
}

impl CertificateController {
    /// Starts the watches. Nothing is reconciled until `run`.
    pub(crate) fn start(context: &Arc<Context>, secrets: Arc<ResourceVersionCache>) -> Self {
        let settings = &context.settings;
        let shared = SharedByCertificates {
            context: context.clone(),
            caches: Arc::new(CertificateCaches::start(context, secrets)),
            settings: PlanSettings {
                cluster_domain: settings.cluster_domain.clone(),
                honours_reloader: settings.on_change.reloader_annotations,
                has_on_change: settings.is_enabled(ControllerName::OnChange),
                evicts: settings.evicts(),
                rollout_timeout: settings.on_change.rollout_timeout,
            },
            counters: RotationCounters::default(),
            statuses: StatusMap::default(),
            permits: Permits {
                requests: FairSemaphore::new(MAX_RECONCILES),
                probes: FairSemaphore::new(MAX_PROBES),
            },
            skew_log: Mutex::default(),
            started: Instant::now(),
        };
        Self { shared: Arc::new(shared) }
    }

    pub(crate) fn monitors(&self) -> Vec<WatchMonitor> {
        self.shared.caches.monitors()
    }

    pub(crate) async fn run(&self) {
        let caches = &self.shared.caches;
        // With only part of the list, too many namespaces would get a watch of Pods each.
        let _ = caches.resources.monitor.require_synced().await;
        let subscription = self.shared.context.index.subscription();
        subscription.subscribe(&Kind::ServiceCertificate.all_in(""));
        let resources = || {
            let all: BTreeSet<_> =
                caches.resources.all().into_iter().map(|(object, _)| object).collect();
            let namespaces = all.iter().map(|object| object.namespace.clone()).collect();
            caches.pods.set_namespaces(&Kind::ServiceCertificate.all_in(""), namespaces);
            all
        };
        let shared = self.shared.clone();
        let reconcile = move |object| CertificateReconciler::new(shared.clone(), object).run();
        tokio::join!(
            run_task_per_object(subscription, resources, reconcile),
            unused_state::collect_forever(&self.shared),
        );
    }
}

impl AdminSource for CertificateController {
    fn problems(&self) -> Vec<Problem> {
        let problems = self.shared.statuses.all().into_values().flat_map(|status| status.problems);
        problems.chain(self.shared.clocks().skew_problem()).collect()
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
    for condition in status.health_conditions() {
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
        // A shared CA is shown once, by its authority.
        authorities: if status.authority.is_some() { &[] } else { &status.authorities },
    };
    rotation.metrics(labels, metrics);
}
