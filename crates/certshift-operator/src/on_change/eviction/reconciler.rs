//! The task of one namespace: it observes its Pods, plans for each owner, and applies.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::Problem;
use certshift_kube::events::EventTarget;
use certshift_kube::objects::PodSummary;
use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, ApiError, ObjectRef};
use jiff::Timestamp;

use super::observation::ObservedPod;
use super::observe::{EvictionCaches, Observer};
use super::plan::{self, Memory, Step, Times};
use crate::on_change::shared::SharedByConsumers;
use crate::reconcile::{DryRunLog, ProblemReporter, ReconcileError, Retries, StatusMapEntry};

/// Pods that come and go must not keep a reconciler busy all the time.
const MIN_RECONCILE_INTERVAL: Duration = Duration::from_millis(200);
const RETRY_WRITE_AFTER: Duration = Duration::from_secs(5);
const TOO_MANY_REQUESTS: u16 = 429;

pub(super) struct NamespaceReconciler {
    namespace: ObjectRef,
    shared: Arc<SharedByConsumers>,
    caches: Arc<EvictionCaches>,
    observer: Observer,
    /// By what `owner_of` returns.
    owners: BTreeMap<String, Owner>,
    problems: StatusMapEntry<Vec<Problem>>,
    reporter: ProblemReporter,
}

#[derive(Default)]
struct Owner {
    memory: Memory,
    reporter: ProblemReporter,
    dry_run: DryRunLog,
}

impl NamespaceReconciler {
    pub(super) fn new(
        shared: Arc<SharedByConsumers>,
        caches: Arc<EvictionCaches>,
        namespace: ObjectRef,
        problems: StatusMapEntry<Vec<Problem>>,
    ) -> Self {
        let (observer, reporter) =
            (Observer::new(&shared.readers.context), ProblemReporter::default());
        Self { namespace, shared, caches, observer, owners: BTreeMap::new(), problems, reporter }
    }

    pub(super) async fn run(mut self) {
        let mut retries = Retries::default();
        loop {
            let permit = self.shared.work.acquire(&self.namespace.name).await;
            let result = Box::pin(self.reconcile()).await;
            drop(permit);
            let requeue_after = retries.wait_after(result, |problem| {
                if let Some(problem) = problem {
                    self.reporter.log_only(std::slice::from_ref(&problem));
                    self.problems.set(vec![problem]);
                }
            });
            let min_interval = tokio::time::sleep(MIN_RECONCILE_INTERVAL);
            self.observer.subscription.changed(Some(requeue_after)).await;
            min_interval.await;
        }
    }

    async fn reconcile(&mut self) -> Result<Duration, ReconcileError> {
        let (shared, mut problems) = (self.shared.clone(), Vec::new());
        let mut by_owner = BTreeMap::<_, Vec<ObservedPod>>::new();
        for observed in
            self.observer.observe(&shared.readers, &self.caches, &self.namespace).await?
        {
            match observed {
                Ok(it) => by_owner.entry(owner_of(&it.pod)).or_default().push(it),
                Err(problem) => problems.push(problem),
            }
        }
        self.owners.retain(|owner, _| by_owner.contains_key(owner));
        let (context, mut requeues, mut unattached) =
            (&shared.readers.context, Vec::new(), problems.clone());
        let (debounce, rollout_timeout) =
            (context.settings.on_change.debounce, context.settings.on_change.rollout_timeout);
        for (name, pods) in by_owner {
            let owner = self.owners.entry(name).or_default();
            let times = Times {
                wall: Timestamp::now(),
                monotonic: Instant::now(),
                debounce,
                rollout_timeout,
            };
            let plan = plan::plan(&pods, &mut owner.memory, times);
            requeues.extend(plan.requeue_after);
            match context.writer() {
                None => owner.dry_run.log_new(&self.namespace, plan.steps.iter().map(describe)),
                Some(client) => {
                    for step in &plan.steps {
                        // One owner's refused write must not stop the others.
                        if let Err(error) = apply(&shared, client, step, &mut owner.memory).await {
                            let problem = Problem::from(error);
                            problem.clone().add_if_new(&mut unattached);
                            problem.add_if_new(&mut problems);
                            requeues.push(RETRY_WRITE_AFTER);
                            break;
                        }
                    }
                }
            }
            match plan.problem {
                Some((pod, problem)) => {
                    owner
                        .reporter
                        .report(context.writer(), &target(&pod), std::slice::from_ref(&problem))
                        .await;
                    problems.push(problem);
                }
                None => owner.reporter.log_only(&[]),
            }
        }
        self.reporter.log_only(&unattached);
        self.problems.set(problems);
        Ok(requeues.into_iter().min().unwrap_or(Duration::MAX))
    }
}

async fn apply(
    shared: &SharedByConsumers,
    client: &ApiClient,
    step: &Step,
    memory: &mut Memory,
) -> Result<(), ApiError> {
    let result = match step {
        // A StatefulSet's next Pod has the same name, and must not get this one's fingerprint.
        Step::Annotate { pod, annotations } => {
            let patch = MergePatch::default().if_uid(&pod.uid);
            let patch = annotations
                .iter()
                .fold(patch, |it, (name, value)| it.annotation(name, value.as_deref()));
            client.merge_patch(&pod.object, patch).await
        }
        Step::Evict { pod, reason } => {
            let result = client.evict(&pod.object, &pod.uid).await;
            memory.refusal = result.as_ref().err().map(|error| error.failure.to_string());
            if result.is_ok() {
                let line = format!("evicted, because {reason} changed");
                tracing::info!("{}: {line}", pod.object);
                shared.actions.count_eviction();
                target(pod).emit(client, "Evicted", &line).await;
            }
            result
        }
    };
    let is_routine = |error: &ApiError| {
        error.is_not_found() || error.is_conflict() || error.status() == Some(TOO_MANY_REQUESTS)
    };
    result.or_else(|error| if is_routine(&error) { Ok(()) } else { Err(error) })
}

/// Words that follow "would", for a dry run.
fn describe(step: &Step) -> String {
    match step {
        Step::Annotate { pod, .. } => format!("annotate {}", pod.object),
        Step::Evict { pod, reason } => format!("evict {}, because {reason} changed", pod.object),
    }
}

/// The Pods of a Deployment count together, whichever ReplicaSet they belong to.
fn owner_of(pod: &PodSummary) -> String {
    let workload = pod.workload().filter(|_| pod.is_replaceable());
    workload.map_or_else(|| pod.uid.clone(), |(kind, name)| format!("{kind}/{name}"))
}

fn target(pod: &PodSummary) -> EventTarget {
    EventTarget { object: pod.object.clone(), uid: pod.uid.clone() }
}
