//! Polls every workload cluster, since their Nodes cannot be watched from here.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use certshift_core::Problem;
use certshift_files::lock;
use certshift_kube::ObjectRef;
use certshift_runtime::Metrics;
use certshift_runtime::admin::AdminSource;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::observe::{self, ControlPlane, ObjectProblem, ReportedMachine};
use super::{apply, plan};
use crate::context::Context;
use crate::reconcile::ProblemReporter;

const MAX_CONCURRENT_CLUSTERS: usize = 8;
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MIN_POLLS_BETWEEN_RESETS: u32 = 10;

pub(crate) struct ClusterApiController {
    context: Arc<Context>,
    problems: Mutex<Vec<Problem>>,
    resets: AtomicU64,
}

impl ClusterApiController {
    pub(crate) fn new(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), problems: Mutex::default(), resets: AtomicU64::new(0) }
    }

    pub(crate) async fn run(&self) {
        let mut reporters = BTreeMap::<ObjectRef, ProblemReporter>::new();
        loop {
            let found = self.reconcile_all().await;
            reporters.retain(|object, _| found.iter().any(|it| it.target.object == *object));
            for ObjectProblem { target, problem } in &found {
                let writer = self.context.writer().filter(|_| !target.uid.is_empty());
                let reporter = reporters
                    .entry(target.object.clone())
                    .or_insert_with(ProblemReporter::for_another_cluster);
                reporter.report(writer, target, std::slice::from_ref(problem)).await;
            }
            *lock(&self.problems) = found.into_iter().map(|it| it.problem).collect();
            tokio::time::sleep(self.poll_interval()).await;
        }
    }

    fn poll_interval(&self) -> Duration {
        self.context.settings.cluster_api_interval.max(MIN_POLL_INTERVAL)
    }

    async fn reconcile_all(&self) -> Vec<ObjectProblem> {
        let control_planes = match observe::control_planes(&self.context).await {
            Ok(control_planes) => control_planes,
            Err(problem) => return vec![problem],
        };
        let reconciles: Vec<_> =
            control_planes.iter().map(|it| self.reconcile_cluster(it)).collect();
        stream::iter(reconciles).buffer_unordered(MAX_CONCURRENT_CLUSTERS).concat().await
    }

    async fn reconcile_cluster(&self, control_plane: &ControlPlane) -> Vec<ObjectProblem> {
        let machines = match control_plane.reported_machines(&self.context.client).await {
            Ok(machines) => machines,
            Err(problem) => return vec![problem],
        };
        let mut problems = Vec::new();
        for reported in machines {
            if let Err(problem) = self.reconcile_machine(&reported).await {
                problems.push(ObjectProblem { target: reported.machine, problem });
            }
        }
        problems
    }

    async fn reconcile_machine(&self, reported: &ReportedMachine) -> Result<(), Problem> {
        let config = reported.read_kubeadm_config(&self.context.client).await?;
        let min_gap = self.poll_interval() * MIN_POLLS_BETWEEN_RESETS;
        let Some(reset) = plan::plan(reported, config.as_ref(), min_gap, Timestamp::now())? else {
            return Ok(());
        };

        let machine = &reported.machine;
        let request =
            "Cluster API to measure its certificates again, because they were renewed in place";
        let Some(client) = self.context.writer() else {
            tracing::info!("{}: would ask {request}", machine.object);
            return Ok(());
        };
        match apply::reset_expiry(client, &reset).await {
            // The next poll reads the KubeadmConfig again.
            Err(error) if error.is_conflict() => return Ok(()),
            result => result?,
        }
        self.resets.fetch_add(1, Relaxed);
        let message = format!("asked {request}");
        tracing::info!("{}: {message}", machine.object);
        machine.emit(client, "ExpiryReset", &message).await;
        Ok(())
    }
}

impl AdminSource for ClusterApiController {
    fn problems(&self) -> Vec<Problem> {
        lock(&self.problems).clone()
    }

    fn status(&self, status: &mut Map<String, Value>) {
        status.insert("cluster_api".into(), json!({ "resets": self.resets.load(Relaxed) }));
    }

    fn metrics(&self, metrics: &mut Metrics) {
        let help = "Machines that Cluster API was asked to measure again";
        metrics.counter("certshift_machine_expiry_resets", help, &[], self.resets.load(Relaxed));
    }
}
