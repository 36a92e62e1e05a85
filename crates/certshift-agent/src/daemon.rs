//! Starts the agent, and runs it until it is told to stop.

use std::sync::Arc;

use certshift_core::{Problem, duration};
use certshift_node::{KubeadmNode, Observation};
use certshift_runtime::admin::AdminServer;
use certshift_runtime::{Endpoint, Heartbeat, Shutdown, host_name};

use crate::admin_endpoint::AgentStatus;
use crate::connect::Connector;
use crate::flags::AgentFlags;
use crate::reconciler::Reconciler;
use crate::rotation::metrics::RotationStatus;
use crate::rotation::participant::Participant;

pub async fn run(
    flags: &AgentFlags,
    node: &KubeadmNode,
    admin: Option<&Endpoint>,
) -> Result<(), Problem> {
    flags.validate()?;
    let shutdown = Shutdown::on_signals()?;
    let admin = AdminServer::bind(admin).await?;
    // Exit at once if this is no kubeadm node.
    let observation = Observation::of(node).await?;
    let (status, rotation) =
        (Arc::new(AgentStatus::default()), Arc::new(RotationStatus::default()));
    admin.serve(vec![status.clone(), rotation.clone()]);

    let node_name = match &flags.node_name {
        Some(name) => name.clone(),
        None => node.name()?.unwrap_or_else(|| host_name().to_lowercase()),
    };
    let takes_part = node.is_live && !flags.report_only;
    let mut flags = flags.clone();
    // A worker has no CA key to renew with.
    flags.report_only |= observation.is_worker();
    let flags = &flags;
    let connector = match observation.is_worker() {
        true => Connector::of_worker(&flags.cluster, node),
        false => Connector::new(&flags.cluster, node),
    };
    let mut participant = Participant::new(node, &node_name, connector, &rotation, flags.timeout);
    let take_part_forever = async {
        loop {
            let requeue_after = participant.reconcile().await;
            tokio::time::sleep(requeue_after).await;
        }
    };
    let mut reconciler = Reconciler::new(flags, connector, &node_name, &status, observation);
    tracing::info!("managing {node_name}, every {}", duration::format(reconciler.interval()));
    let reconcile_forever = async {
        loop {
            let requeue_after = reconciler.reconcile().await;
            tokio::time::sleep(requeue_after).await;
        }
    };
    // Both loops share this task, so one heartbeat shows either of them blocking it.
    let heartbeat = Heartbeat::start("the main loop");
    // Stopping in the middle of a renewal is safe. The Lease is not released, so no other node
    // begins before the next agent on this node has finished the work.
    tokio::select! {
        () = heartbeat.during(reconcile_forever) => {},
        () = take_part_forever, if takes_part => {},
        () = shutdown.requested() => {},
    }
    Ok(())
}
