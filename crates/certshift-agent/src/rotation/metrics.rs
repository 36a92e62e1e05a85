//! What the admin endpoint shows about the cluster's rotation.

use std::sync::Mutex;

use certshift_core::Problem;
use certshift_files::lock;
use certshift_node::ClusterPhase;
use certshift_runtime::Metrics;
use certshift_runtime::admin::AdminSource;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json};

/// Written by the participant, and read by the admin endpoint.
#[derive(Default)]
pub(crate) struct RotationStatus(Mutex<Snapshot>);

/// The `cluster` field of `/status`.
#[derive(Default, Serialize)]
pub(super) struct Snapshot {
    /// This is `None` until the cluster has had a rotation.
    pub(super) phase: Option<ClusterPhase>,
    pub(super) progressed: Option<Timestamp>,
    /// The number of nodes and objects that the coordinator waits for.
    pub(super) holds: usize,
    pub(super) lagging: Vec<String>,
    pub(super) pending_restarts: Vec<String>,
    pub(super) restart_by: Option<Timestamp>,
    #[serde(skip)]
    pub(super) problems: Vec<Problem>,
}

impl RotationStatus {
    pub(super) fn update(&self, snapshot: Snapshot) {
        *lock(&self.0) = snapshot;
    }
}

impl AdminSource for RotationStatus {
    fn problems(&self) -> Vec<Problem> {
        lock(&self.0).problems.clone()
    }

    fn status(&self, status: &mut Map<String, Value>) {
        status.insert("cluster".into(), json!(*lock(&self.0)));
    }

    fn metrics(&self, metrics: &mut Metrics) {
        let status = lock(&self.0);
        let (Some(current), Some(progressed)) = (status.phase, status.progressed) else { return };
        for phase in ClusterPhase::ALL {
            let help = "1 for the phase that the cluster's own CAs and keys are in";
            metrics.gauge("certshift_cluster_phase", help, &[("phase", &phase)], phase == current);
        }
        let help = "When the cluster's rotation last moved on";
        metrics.time("certshift_cluster_progress_timestamp_seconds", help, &[], progressed);
        let help = "Nodes and objects that hold the cluster's rotation";
        metrics.gauge("certshift_cluster_holds", help, &[], status.holds);
        for (component, time) in
            status.pending_restarts.iter().filter_map(|it| Some((it, status.restart_by?)))
        {
            let help = "When the old CA certificate expires that a component holds in memory";
            metrics.time(
                "certshift_cluster_restart_deadline_timestamp_seconds",
                help,
                &[("component", component)],
                time,
            );
        }
    }
}
