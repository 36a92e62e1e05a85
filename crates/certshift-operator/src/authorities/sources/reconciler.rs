//! The task of one source: it observes, plans and applies, and reports to the authority.

use std::sync::Arc;
use std::time::Duration;

use certshift_core::record;
use certshift_kube::annotations::{AUTHORITY_LABEL, WRITTEN};
use certshift_kube::patch::MergePatch;
use certshift_kube::watch::Subscription;
use certshift_kube::{ApiClient, ApiError, Kind, ObjectRef};
use certshift_runtime::ProblemLog;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::observation::{BUNDLE_KEY, BundleUpdate, Observation};
use super::plan::{self, Memory, Plan, Step};
use super::reader::Reader;
use crate::authorities::caches::AuthorityCaches;
use crate::certificates::SharedByCertificates;
use crate::delivery::{NeedsEntry, annotate_pods};
use crate::pod_evidence::Gatherer;
use crate::reconcile::{DryRunLog, ReadFrom, ReconcileError, Retries, StepFailure};
use crate::shared_ca::ReportEntry;

/// No reconcile needs this many plans in a row, unless something undoes each write.
const MAX_PLANS: usize = 4;
/// Pods that come and go must not keep a reconciler busy all the time.
const MIN_RECONCILE_INTERVAL: Duration = Duration::from_millis(100);
const REQUEUE_WHEN_GONE: Duration = Duration::from_secs(30);

pub(crate) struct SourceReconciler {
    participant: ObjectRef,
    shared: Arc<SharedByCertificates>,
    subscription: Arc<Subscription>,
    reader: Reader,
    gatherer: Gatherer,
    memory: Memory,
    report: ReportEntry,
    needs: NeedsEntry,
    dry_run: DryRunLog,
}

impl SourceReconciler {
    pub(in crate::authorities) fn new(
        shared: Arc<SharedByCertificates>,
        caches: Arc<AuthorityCaches>,
        authority: &str,
        participant: ObjectRef,
    ) -> Self {
        let SharedByCertificates { context, permits, started, .. } = &*shared;
        let subscription = Arc::new(context.index.subscription());
        Self {
            reader: Reader::new(
                participant.clone(),
                authority,
                shared.clone(),
                caches,
                subscription.clone(),
            ),
            gatherer: Gatherer::new(
                &participant.namespace,
                context.clone(),
                subscription.clone(),
                permits.clone(),
                *started,
            ),
            memory: Memory::default(),
            report: ReportEntry::new(shared.caches.shared_cas.clone(), &participant),
            needs: context.certificate_needs.entry(),
            dry_run: DryRunLog::default(),
            participant,
            subscription,
            shared,
        }
    }

    /// Large futures are boxed here, so that the many tasks that are idle stay small.
    pub(crate) async fn run(mut self) {
        let (mut retries, mut log) = (Retries::default(), ProblemLog::default());
        Box::pin(self.reader.wait_for_lists()).await;
        loop {
            let permit = self.shared.permits.requests.acquire(&self.participant.namespace).await;
            let result = Box::pin(self.reconcile()).await;
            drop(permit);
            if result.is_ok() {
                log.log_new(&[]);
            }
            let requeue_after = retries.wait_after(result, |problem| {
                if let Some(problem) = problem {
                    self.report.withdraw();
                    log.log_new(&[problem]);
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

    /// A write of the ConfigMap is conditional on its version, so only its result needs a live read.
    async fn reconcile(&mut self) -> Result<Duration, ReconcileError> {
        let (shared, mut from) = (self.shared.clone(), ReadFrom::Cache);
        for _ in 0..MAX_PLANS {
            self.gatherer.note_changes();
            let Some(observation) = self.reader.observe(from, &self.gatherer.facts).await? else {
                self.report.withdraw();
                return Ok(REQUEUE_WHEN_GONE);
            };
            let Plan { step, report, inquiry, needs, memory, requeue_after } =
                plan::plan(&observation, &self.memory, &shared.settings, shared.clocks());
            let Observation { ca, source, pods, .. } = observation;
            self.memory = memory;
            self.report.set(&ca.name, report);
            self.needs.set(needs.map(|needs| (source.clone(), needs)));
            match (step, shared.context.writer()) {
                (Some(Step::WriteBundle(update)), Some(client)) => {
                    shared.caches.shared_cas.confirm(&shared.context, &ca).await?;
                    let result = write_bundle(client, &source, &ca.name, &update).await;
                    self.note(
                        source,
                        result.map_err(|it| StepFailure::of(it, update.version.is_some())),
                    );
                    from = ReadFrom::ApiServer;
                    continue;
                }
                (Some(Step::AnnotatePods(step)), Some(client)) => {
                    let result = annotate_pods(client, &step.name, &step.pods).await;
                    self.note(
                        Kind::Pod.all_in(&step.namespace),
                        result.map_err(|it| StepFailure::of(it, false)),
                    );
                }
                (step, _) => self.dry_run.log_new(&source, step.iter().map(Step::describe)),
            }
            self.subscription.drop_unused();
            self.gatherer.retain(&pods);
            self.gatherer.start(inquiry);
            return Ok(requeue_after);
        }
        Err(ReconcileError::Conflict)
    }

    fn note(&mut self, object: ObjectRef, result: Result<(), StepFailure>) {
        self.memory.refusals.note(object, result, self.shared.started.elapsed());
    }
}

/// It gets no owner reference, so that it outlives the authority and Pods can still start.
async fn write_bundle(
    client: &ApiClient,
    object: &ObjectRef,
    authority: &str,
    update: &BundleUpdate,
) -> Result<(), ApiError> {
    let write_record = record::encode_line(&update.write_record);
    if update.version.is_some() {
        let patch = MergePatch::default()
            .if_version(&update.version)
            .annotation(WRITTEN, Some(&write_record));
        client.merge_patch(object, patch.text(BUNDLE_KEY, Some(&update.text))).await?;
    } else {
        let metadata = ObjectMeta {
            labels: Some([(AUTHORITY_LABEL.to_owned(), authority.to_owned())].into()),
            annotations: Some([(WRITTEN.to_owned(), write_record)].into()),
            ..ObjectMeta::default()
        };
        let data = Some([(BUNDLE_KEY.to_owned(), update.text.clone())].into());
        client.create(object, ConfigMap { metadata, data, ..ConfigMap::default() }).await?;
    }
    tracing::info!("{object}: now holds the CAs of clusterauthority/{authority}");
    Ok(())
}
