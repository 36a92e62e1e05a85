//! The task that reconciles one `ServiceCertificate`, and writes its status.

use std::sync::Arc;
use std::time::Duration;

use certshift_core::{Code, Problem};
use certshift_kube::events::EventTarget;
use certshift_kube::objects::{InjectableObject, ObjectMetaExt, PodSummary};
use certshift_kube::patch::JsonPatch;
use certshift_kube::service_certificate::{ServiceCertificate, ServiceCertificateStatus};
use certshift_kube::watch::{Subscription, SummaryCache};
use certshift_kube::{Kind, ObjectRef};
use certshift_runtime::RotationCounters;
use jiff::Timestamp;

use super::apply::Injector;
use super::external::ExternalReconciler;
use super::observe::{CertificateCaches, Observation, ReadFrom};
use super::outcome::{ReconcileOutcome, ReobserveOrDone};
use super::own_ca::OwnCaReconciler;
use super::plan::{claims, status};
use super::spec::ResolvedSpec;
use super::state::StateSecret;
use crate::context::Context;
use crate::delivery::CertificateNeedsMap;
use crate::reconcile::{ProblemReporter, RETRY_BACKOFF, ReconcileError, StatusMap, StatusMapEntry};

/// No reconcile needs this many writes in a row, unless something undoes each of them.
const MAX_OBSERVATIONS: usize = 16;
/// Pods that come and go must not keep a reconciler busy all the time.
const MIN_RECONCILE_INTERVAL: Duration = Duration::from_millis(200);
const REQUEUE_AFTER_PROBLEM: Duration = Duration::from_secs(10);
const REQUEUE_WHEN_DELETED: Duration = Duration::from_secs(30);

/// What the reconcilers of all certificates share.
#[derive(Clone)]
pub(super) struct SharedByCertificates {
    pub(super) context: Arc<Context>,
    pub(super) caches: Arc<CertificateCaches>,
    pub(super) counters: Arc<RotationCounters>,
    pub(super) certificate_needs: CertificateNeedsMap,
    pub(super) statuses: StatusMap<ServiceCertificateStatus>,
}

pub(super) struct CertificateReconciler {
    object: ObjectRef,
    context: Arc<Context>,
    caches: Arc<CertificateCaches>,
    pods: Arc<SummaryCache<PodSummary>>,
    subscription: Subscription,
    injector: Injector,
    own_ca: OwnCaReconciler,
    external: ExternalReconciler,
    status: StatusMapEntry<ServiceCertificateStatus>,
    reporter: ProblemReporter,
}

impl CertificateReconciler {
    pub(super) fn new(shared: SharedByCertificates, object: ObjectRef) -> Self {
        let SharedByCertificates { context, caches, counters, certificate_needs, statuses } =
            shared;
        Self {
            pods: caches.watch_pods(&context, &object.namespace),
            subscription: context.index.subscription(),
            injector: Injector::default(),
            own_ca: OwnCaReconciler::new(context.clone(), caches.clone(), counters),
            external: ExternalReconciler::new(context.clone(), certificate_needs),
            status: statuses.entry(&object),
            reporter: ProblemReporter::default(),
            object,
            context,
            caches,
        }
    }

    pub(super) async fn run(mut self) {
        let mut backoff = RETRY_BACKOFF;
        loop {
            let requeue_after = match self.reconcile().await {
                Ok(requeue_after) => {
                    backoff = RETRY_BACKOFF;
                    requeue_after
                }
                Err(ReconcileError::Conflict) => backoff.pause(),
                Err(ReconcileError::Problem(problem)) => {
                    self.own_ca.restart_soak();
                    self.reporter.log_only(&[problem]);
                    backoff.pause()
                }
            };
            let min_interval = tokio::time::sleep(MIN_RECONCILE_INTERVAL.min(requeue_after));
            tokio::join!(self.subscription.changed(Some(requeue_after)), min_interval);
        }
    }

    /// Returns how long to wait before the next reconcile, if nothing changes meanwhile.
    async fn reconcile(&mut self) -> Result<Duration, ReconcileError> {
        self.subscription.clear();
        for kind in InjectableObject::KINDS.into_iter().chain([Kind::ServiceCertificate, Kind::Pod])
        {
            self.subscription.subscribe(&kind.all_in(&self.object.namespace));
        }
        let Some(resource) = self.context.client.get::<ServiceCertificate>(&self.object).await?
        else {
            return Ok(REQUEUE_WHEN_DELETED);
        };
        let (status, requeue_after) = match self.converge(&resource).await {
            Ok((spec, outcome)) => {
                let now = Timestamp::now();
                (
                    status::after_reconcile(&resource, &spec, &outcome, now),
                    status::requeue_after(&spec, &outcome, now),
                )
            }
            Err(ReconcileError::Problem(problem)) if problem.code != Code::Unreachable => {
                self.own_ca.restart_soak();
                (status::after_failure(&resource, problem, Timestamp::now()), REQUEUE_AFTER_PROBLEM)
            }
            Err(error) => return Err(error),
        };
        self.publish_status(&resource, &status).await?;
        Ok(requeue_after)
    }

    /// Observes, decides and writes, again and again, until nothing is left to write.
    async fn converge(
        &mut self,
        resource: &ServiceCertificate,
    ) -> Result<(ResolvedSpec, ReconcileOutcome), ReconcileError> {
        let spec = self.resolve_spec(resource).await?;
        if !spec.is_external {
            self.external.release_secret();
        }
        self.subscription.subscribe(&spec.secret);
        self.subscription
            .subscribe(&StateSecret::object_for(&self.context.state_namespace, &spec.secret));

        let mut from = ReadFrom::Cache;
        for _ in 0..MAX_OBSERVATIONS {
            let observation =
                Observation::read(&self.context, &self.caches, &self.pods, &spec, from).await?;
            let progress = if spec.is_external {
                self.external.reconcile(&spec, observation, &mut self.injector).await?
            } else {
                self.own_ca.reconcile(&spec, observation, &mut self.injector).await?
            };
            if let ReobserveOrDone::Done(mut outcome) = progress {
                outcome.problems.extend(self.injector.conflicts());
                return Ok((spec, *outcome));
            }
            from = ReadFrom::ApiServer;
        }
        Err(ReconcileError::Conflict)
    }

    /// Fails if the spec is invalid, or if an older resource has its Secret or one of its Services.
    async fn resolve_spec(&self, resource: &ServiceCertificate) -> Result<ResolvedSpec, Problem> {
        let claims = &self.caches.resources;
        claims.monitor.require_synced().await?;
        claims::check(
            &self.object,
            claims.matching(|other, _| other.namespace == self.object.namespace),
        )?;
        ResolvedSpec::of(resource, &self.context.settings.cluster_domain)
    }

    /// Shows `status` on the admin endpoint and on the resource, and reports its new problems.
    async fn publish_status(
        &mut self,
        resource: &ServiceCertificate,
        status: &ServiceCertificateStatus,
    ) -> Result<(), ReconcileError> {
        self.status.set(status.clone());
        let writer = self.context.writer();
        if let Some(client) = writer.filter(|_| *status != resource.status) {
            let patch = JsonPatch::default()
                .test(&["metadata", "uid"], &resource.metadata.uid())
                .add(&["status"], status);
            client.json_patch_status(&self.object, patch).await?;
        }
        let target = EventTarget::new(Kind::ServiceCertificate, &resource.metadata);
        self.reporter.report(writer, &target, &status.problems).await;
        Ok(())
    }
}
