//! The task of one `ServiceCertificate`: it observes, plans and applies, and publishes the status.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use certshift_core::Problem;
use certshift_files::lock;
use certshift_kube::events::EventTarget;
use certshift_kube::patch::JsonPatch;
use certshift_kube::service_certificate::{ServiceCertificate, ServiceCertificateStatus};
use certshift_kube::watch::Subscription;
use certshift_kube::{Kind, ObjectRef};
use certshift_runtime::{ProblemLog, RotationCounters};
use jiff::Timestamp;

use super::apply::Applier;
use super::memory::Memory;
use super::observe::{CertificateCaches, Reader};
use super::plan::{self, Plan};
use super::step::Step;
use crate::clocks::Clocks;
use crate::context::Context;
use crate::delivery::NeedsEntry;
use crate::pod_evidence::{Gatherer, Permits, PlanSettings};
use crate::reconcile::{
    DryRunLog, ProblemReporter, ReadFrom, ReconcileError, Retries, StatusMap, StatusMapEntry,
};
use crate::shared_ca::ReportEntry;

/// No reconcile needs this many plans in a row, unless something undoes each write.
const MAX_PLANS: usize = 16;
/// Pods that come and go must not keep a reconciler busy all the time.
const MIN_RECONCILE_INTERVAL: Duration = Duration::from_millis(100);
const REQUEUE_WHEN_DELETED: Duration = Duration::from_secs(30);

/// What the reconcilers of all certificates, and of all `ClusterAuthority`s, share.
pub(crate) struct SharedByCertificates {
    pub(crate) context: Arc<Context>,
    pub(crate) caches: Arc<CertificateCaches>,
    pub(crate) settings: PlanSettings,
    pub(crate) counters: RotationCounters,
    pub(super) statuses: StatusMap<ServiceCertificateStatus>,
    pub(crate) permits: Permits,
    pub(super) skew_log: Mutex<ProblemLog>,
    /// The zero of the monotonic clock.
    pub(crate) started: Instant,
}

pub(super) struct CertificateReconciler {
    object: ObjectRef,
    shared: Arc<SharedByCertificates>,
    subscription: Arc<Subscription>,
    reader: Reader,
    gatherer: Gatherer,
    memory: Memory,
    status: StatusMapEntry<ServiceCertificateStatus>,
    reporter: ProblemReporter,
    report: ReportEntry,
    needs: NeedsEntry,
    dry_run: DryRunLog,
}

impl SharedByCertificates {
    pub(crate) fn clocks(&self) -> Clocks {
        Clocks {
            own: Timestamp::now(),
            api_server: self.context.client.server_time(),
            monotonic: self.started.elapsed(),
        }
    }
}

impl CertificateReconciler {
    pub(super) fn new(shared: Arc<SharedByCertificates>, object: ObjectRef) -> Self {
        let SharedByCertificates { context, caches, permits, started, .. } = &*shared;
        let subscription = Arc::new(context.index.subscription());
        Self {
            reader: Reader::new(
                object.clone(),
                context.clone(),
                caches.clone(),
                subscription.clone(),
            ),
            gatherer: Gatherer::new(
                &object.namespace,
                context.clone(),
                subscription.clone(),
                permits.clone(),
                *started,
            ),
            memory: Memory::default(),
            status: shared.statuses.entry(&object),
            reporter: ProblemReporter::default(),
            report: ReportEntry::new(caches.shared_cas.clone(), &object),
            needs: context.certificate_needs.entry(),
            dry_run: DryRunLog::default(),
            subscription,
            object,
            shared,
        }
    }

    /// Large futures are boxed here, so that the many tasks that are idle stay small.
    pub(super) async fn run(mut self) {
        let mut retries = Retries::default();
        Box::pin(self.reader.wait_for_lists()).await;
        loop {
            let permit = self.shared.permits.requests.acquire(&self.object.namespace).await;
            let result = Box::pin(self.reconcile()).await;
            drop(permit);
            let requeue_after = retries.wait_after(result, |problem| {
                self.memory.gate.soak_clock.pause();
                if let Some(problem) = problem {
                    self.reporter.log_only(&[problem]);
                }
            });
            let min_interval = tokio::time::sleep(MIN_RECONCILE_INTERVAL.min(requeue_after));
            tokio::select! {
                () = self.subscription.changed(Some(requeue_after)) => {}
                () = self.gatherer.answered() => {}
            }
            min_interval.await;
        }
    }

    /// Observes, plans and applies until nothing is left to write. Returns how long to wait before
    /// the next reconcile, if nothing changes meanwhile.
    async fn reconcile(&mut self) -> Result<Duration, ReconcileError> {
        let shared = self.shared.clone();
        let mut from = ReadFrom::Cache;
        for _ in 0..MAX_PLANS {
            self.gatherer.note_changes();
            let observation = match self.reader.observe(from, &self.gatherer.facts).await {
                Ok(Some(observation)) => observation,
                Ok(None) => return Ok(REQUEUE_WHEN_DELETED),
                Err(problem) => return self.publish_read_failure(problem).await,
            };
            let clocks = shared.clocks();
            lock(&shared.skew_log).log_new(clocks.skew_problem().as_slice());
            let Plan { steps, status, inquiry, needs, report, memory, requeue_after } =
                plan::plan(&observation, &self.memory, &shared.settings, clocks);
            let shared_ca = observation.shared_ca().cloned();
            let (resource, pods) = (observation.resource, observation.pods);

            let is_writing =
                shared.context.writer().is_some() && steps.iter().any(Step::needs_live_read);
            if is_writing && std::mem::replace(&mut from, ReadFrom::ApiServer) == ReadFrom::Cache {
                continue;
            }
            if let Some(ca) = shared_ca.as_ref().filter(|_| is_writing) {
                shared.caches.shared_cas.confirm(&shared.context, ca).await?;
            }
            self.memory = memory;
            match shared_ca.zip(report) {
                Some((ca, report)) => self.report.set(&ca.name, report),
                None => self.report.withdraw(),
            }
            self.needs.set(needs.map(|needs| (resource.secret(), needs)));
            self.apply(&resource, &steps).await;
            if !is_writing {
                self.subscription.drop_unused();
                self.gatherer.retain(&pods);
                self.gatherer.start(inquiry);
                if let Some(status) = status {
                    self.publish_status(&resource, status).await?;
                }
                return Ok(
                    requeue_after.saturating_sub(shared.started.elapsed() - clocks.monotonic)
                );
            }
        }
        Err(ReconcileError::Conflict)
    }

    /// Stops at the first step that fails, since the later ones may depend on it.
    async fn apply(&mut self, resource: &ServiceCertificate, steps: &[Step]) {
        let Some(client) = self.shared.context.writer() else {
            return self.dry_run.log_new(&self.object, steps.iter().map(Step::describe));
        };
        let resource = &EventTarget::new(Kind::ServiceCertificate, &resource.metadata);
        let applier = Applier { client, counters: &self.shared.counters, resource };
        for step in steps {
            let result = applier.apply(step).await;
            let has_failed = result.is_err();
            self.memory.note_result(step, result, self.shared.started.elapsed());
            if has_failed {
                return;
            }
        }
    }

    async fn publish_read_failure(&mut self, problem: Problem) -> Result<Duration, ReconcileError> {
        self.report.withdraw();
        let now = self.shared.clocks().wall();
        if let Some(resource) = self.reader.last_resource()
            && let Some(status) = plan::after_read_failure(&resource, &problem, now)
        {
            self.publish_status(&resource, status).await?;
        }
        Err(problem.into())
    }

    /// Shows `status` on the admin endpoint and on the resource, and reports its new problems.
    async fn publish_status(
        &mut self,
        resource: &ServiceCertificate,
        status: ServiceCertificateStatus,
    ) -> Result<(), ReconcileError> {
        self.status.set(status.clone());
        let writer = self.shared.context.writer();
        let target = EventTarget::new(Kind::ServiceCertificate, &resource.metadata);
        if let Some(client) = writer.filter(|_| status != resource.status) {
            let patch = JsonPatch::default()
                .test(&["metadata", "uid"], &target.uid)
                .add(&["status"], &status);
            client.json_patch_status(&self.object, patch).await?;
            self.reader.set_status(status.clone());
        }
        self.reporter.report(writer, &target, &status.problems).await;
        Ok(())
    }
}
