//! The task of one `ClusterAuthority`: it observes, plans and applies, and runs the tasks of its sources.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use certshift_core::Problem;
use certshift_files::lock;
use certshift_kube::cluster_authority::{ClusterAuthority, ClusterAuthorityStatus};
use certshift_kube::events::EventTarget;
use certshift_kube::patch::JsonPatch;
use certshift_kube::watch::Topic;
use certshift_kube::{Kind, ObjectRef};

use super::apply::Applier;
use super::caches::AuthorityCaches;
use super::memory::Memory;
use super::plan::{self, Plan, Selection};
use super::reader::Reader;
use super::sources::SourceReconciler;
use super::step::Step;
use crate::certificates::SharedByCertificates;
use crate::reconcile::{
    DryRunLog, ProblemReporter, ReadFrom, ReconcileError, Retries, StatusMapEntry,
    run_task_per_object,
};
use crate::shared_ca::AuthorityEntry;

/// No reconcile needs this many plans in a row, unless something undoes each write.
const MAX_PLANS: usize = 16;
/// A plan reads every report, so a stream of them must not keep the task busy all the time.
const MIN_RECONCILE_INTERVAL: Duration = Duration::from_millis(200);
const REQUEUE_WHEN_DELETED: Duration = Duration::from_secs(30);

/// What the admin endpoint shows of one authority.
#[derive(Clone)]
pub(super) struct AdminView {
    pub(super) status: ClusterAuthorityStatus,
    /// The problems that no member shows for itself.
    pub(super) problems: Vec<Problem>,
}

pub(super) struct AuthorityReconciler {
    object: ObjectRef,
    shared: Arc<SharedByCertificates>,
    caches: Arc<AuthorityCaches>,
    reader: Reader,
    memory: Memory,
    entry: AuthorityEntry,
    sources: Arc<Mutex<BTreeSet<ObjectRef>>>,
    admin_view: StatusMapEntry<AdminView>,
    reporter: ProblemReporter,
    dry_run: DryRunLog,
}

impl AuthorityReconciler {
    pub(super) fn new(
        shared: Arc<SharedByCertificates>,
        object: ObjectRef,
        admin_view: StatusMapEntry<AdminView>,
    ) -> Self {
        let caches = Arc::new(AuthorityCaches::start(&shared.context, &object.name));
        Self {
            reader: Reader::new(object.clone(), shared.clone(), caches.clone()),
            memory: Memory::default(),
            entry: AuthorityEntry::new(shared.caches.shared_cas.clone(), &object.name),
            sources: Arc::default(),
            reporter: ProblemReporter::default(),
            dry_run: DryRunLog::default(),
            object,
            shared,
            caches,
            admin_view,
        }
    }

    pub(super) async fn run(mut self) {
        let (shared, caches, sources) =
            (self.shared.clone(), self.caches.clone(), self.sources.clone());
        let (name, subscription) = (self.object.name.clone(), shared.context.index.subscription());
        subscription.subscribe(self.sources_topic());
        let follow = move |object| {
            SourceReconciler::new(shared.clone(), caches.clone(), &name, object).run()
        };
        tokio::join!(
            self.reconcile_forever(),
            run_task_per_object(subscription, || lock(&sources).clone(), follow)
        );
    }

    async fn reconcile_forever(&mut self) {
        let mut retries = Retries::default();
        loop {
            let result = self.reconcile().await;
            let requeue_after = retries.wait_after(result, |problem| {
                self.memory.gate.soak_clock.pause();
                if let Some(problem) = problem {
                    self.reporter.log_only(&[problem]);
                }
            });
            let min_interval = tokio::time::sleep(MIN_RECONCILE_INTERVAL.min(requeue_after));
            self.reader.subscription.changed(Some(requeue_after)).await;
            min_interval.await;
        }
    }

    /// Observes, plans and applies until nothing is left to write. Returns how long to wait before
    /// the next reconcile, if nothing changes meanwhile.
    async fn reconcile(&mut self) -> Result<Duration, ReconcileError> {
        let mut from = ReadFrom::Cache;
        for _ in 0..MAX_PLANS {
            let observation = match self.reader.observe(from).await {
                Ok(Some(observation)) => observation,
                Ok(None) => return Ok(REQUEUE_WHEN_DELETED),
                Err(problem) => return self.publish_read_failure(problem).await,
            };
            let Plan { steps, selection, status, problems, memory, requeue_after } =
                plan::plan(&observation, &self.memory, self.shared.clocks());
            let is_writing =
                self.shared.context.writer().is_some() && steps.iter().any(Step::needs_live_read);
            if is_writing && std::mem::replace(&mut from, ReadFrom::ApiServer) == ReadFrom::Cache {
                continue;
            }
            self.memory = memory;
            self.apply(&observation.resource, &steps).await;
            if !is_writing {
                self.reader.subscription.drop_unused();
                // A lost state is recovered from the status, so that has a new CA before any bundle does.
                let written = self.publish_status(&observation.resource, status, problems).await;
                selection.into_iter().for_each(|selection| self.publish(selection));
                return written.map(|()| requeue_after);
            }
        }
        Err(ReconcileError::Conflict)
    }

    async fn apply(&mut self, resource: &ClusterAuthority, steps: &[Step]) {
        let Some(client) = self.shared.context.writer() else {
            return self.dry_run.log_new(&self.object, steps.iter().map(Step::describe));
        };
        let resource = &EventTarget::new(Kind::ClusterAuthority, &resource.metadata);
        let applier = Applier { client, counters: &self.shared.counters, resource };
        for step in steps {
            let result = applier.apply(step).await;
            self.memory.refusals.note(step.object().clone(), result, self.shared.started.elapsed());
        }
    }

    fn publish(&self, Selection { ca, namespaces, sources }: Selection) {
        if *lock(&self.sources) != sources {
            let with_pods = sources.iter().map(|source| source.namespace.clone()).collect();
            self.shared.caches.pods.set_namespaces(&self.object, with_pods);
            *lock(&self.sources) = sources;
            self.shared.context.index.notify(self.sources_topic());
        }
        self.entry.publish(ca, &namespaces);
    }

    async fn publish_read_failure(&mut self, problem: Problem) -> Result<Duration, ReconcileError> {
        if let Some(resource) = self.reader.last_resource.clone()
            && let Some(status) =
                plan::after_failure(&resource, &problem, self.shared.clocks().wall())
        {
            self.entry.publish(Err(problem.clone()), &BTreeSet::new());
            self.publish_status(&resource, Some(status), vec![problem.clone()]).await?;
        }
        Err(problem.into())
    }

    /// Shows `status` on the admin endpoint and on the resource, and reports the new `problems`.
    async fn publish_status(
        &mut self,
        resource: &ClusterAuthority,
        status: Option<ClusterAuthorityStatus>,
        problems: Vec<Problem>,
    ) -> Result<(), ReconcileError> {
        let Some(status) = status else { return Ok(()) };
        self.admin_view.set(AdminView { status: status.clone(), problems: problems.clone() });
        let writer = self.shared.context.writer();
        let target = EventTarget::new(Kind::ClusterAuthority, &resource.metadata);
        if let Some(client) = writer.filter(|_| status != resource.status) {
            let patch = JsonPatch::default()
                .test(&["metadata", "uid"], &target.uid)
                .add(&["status"], &status);
            client.json_patch_status(&self.object, patch).await?;
            self.reader.set_status(status);
        }
        self.reporter.report(writer, &target, &problems).await;
        Ok(())
    }

    fn sources_topic(&self) -> Topic {
        Topic::of(("sources of", &self.object))
    }
}

impl Drop for AuthorityReconciler {
    fn drop(&mut self) {
        self.shared.caches.pods.set_namespaces(&self.object, BTreeSet::new());
    }
}
