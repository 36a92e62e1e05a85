//! Reads the control-plane Machines, and what the agents report about their Nodes.

use std::collections::BTreeMap;

use certshift_core::{Code, Problem};
use certshift_kube::events::EventTarget;
use certshift_kube::node_status::NodeCertificateStatus;
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::{ApiClient, ApiError, ObjectRef};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::objects::{Cluster, Machine, VersionedKinds, is_paused_or_deleting};
use super::workload_cluster;
use crate::context::Context;

/// The control-plane Machines of one Cluster.
pub(super) struct ControlPlane {
    pub(super) cluster: ObjectRef,
    kinds: VersionedKinds,
    machines: Vec<Machine>,
}

/// A Machine whose agent has reported on its certificates.
pub(super) struct ReportedMachine {
    pub(super) machine: EventTarget,
    pub(super) metadata: ObjectMeta,
    pub(super) node_status: NodeCertificateStatus,
    /// This is `None` if the Machine is bootstrapped by something other than kubeadm.
    pub(super) kubeadm_config: Option<ObjectRef>,
}

/// A problem, with the object that it is reported on. An empty UID means that it is only logged.
pub(super) struct ObjectProblem {
    pub(super) target: EventTarget,
    pub(super) problem: Problem,
}

/// Reads the newest version of Cluster API that has any control-plane Machine.
pub(super) async fn control_planes(context: &Context) -> Result<Vec<ControlPlane>, ObjectProblem> {
    let filter = context.scope().labels("cluster.x-k8s.io/control-plane");
    for kinds in VersionedKinds::NEWEST_FIRST {
        let mut by_cluster = BTreeMap::<ObjectRef, Vec<Machine>>::new();
        let add = |machine: Machine| {
            let cluster =
                kinds.cluster.named(machine.metadata.namespace(), &machine.spec.cluster_name);
            by_cluster.entry(cluster).or_default().push(machine);
        };
        let listed = context.client.for_each(kinds.machine, &filter, add).await;
        listed.map_err(|error| ObjectProblem::unread(&kinds.machine.all_in(""), error))?;
        if !by_cluster.is_empty() {
            return Ok(by_cluster
                .into_iter()
                .map(|(cluster, machines)| ControlPlane { cluster, kinds, machines })
                .collect());
        }
    }
    Ok(Vec::new())
}

impl ControlPlane {
    /// The workload cluster is contacted only if it has a Machine that could be reset.
    pub(super) async fn reported_machines(
        &self,
        client: &ApiClient,
    ) -> Result<Vec<ReportedMachine>, ObjectProblem> {
        let cluster = client.get::<Cluster>(&self.cluster).await;
        let cluster = cluster.map_err(|error| ObjectProblem::unread(&self.cluster, error))?;
        let is_active =
            |cluster: &Cluster| !cluster.spec.paused && !is_paused_or_deleting(&cluster.metadata);
        let has_node = |machine: &&Machine| {
            machine.status.node_ref.is_some() && !is_paused_or_deleting(&machine.metadata)
        };
        let machines: Vec<_> = self.machines.iter().filter(has_node).collect();
        if machines.is_empty() {
            return Ok(Vec::new());
        }
        let cluster = cluster.ok_or_else(|| ObjectProblem::missing_cluster(&self.cluster))?;
        if !is_active(&cluster) {
            return Ok(Vec::new());
        }

        let nodes = workload_cluster::control_plane_nodes(client, &self.cluster).await;
        let target = EventTarget::new(self.kinds.cluster, &cluster.metadata);
        let nodes = nodes.map_err(|problem| ObjectProblem { target, problem })?;
        Ok(machines.into_iter().filter_map(|machine| self.reported(machine, &nodes)).collect())
    }

    fn reported(&self, machine: &Machine, nodes: &[ObjectMeta]) -> Option<ReportedMachine> {
        let name = &machine.status.node_ref.as_ref()?.name;
        let node = nodes.iter().find(|node| node.name() == name)?;
        let (kind, config) = (self.kinds.kubeadm_config, &machine.spec.bootstrap.config_ref);
        Some(ReportedMachine {
            machine: EventTarget::new(self.kinds.machine, &machine.metadata),
            metadata: machine.metadata.clone(),
            node_status: NodeCertificateStatus::of(node)?,
            kubeadm_config: (config.kind == kind.name())
                .then(|| kind.named(&self.cluster.namespace, &config.name)),
        })
    }
}

impl ReportedMachine {
    pub(super) async fn read_kubeadm_config(
        &self,
        client: &ApiClient,
    ) -> Result<Option<ObjectMeta>, ApiError> {
        match &self.kubeadm_config {
            Some(config) => client.get_metadata(config).await,
            None => Ok(None),
        }
    }
}

impl ObjectProblem {
    fn unread(object: &ObjectRef, error: ApiError) -> Self {
        Self::logged(object, error.into())
    }

    fn missing_cluster(cluster: &ObjectRef) -> Self {
        let message = "does not exist, so the expiry dates of its Machines are not reset";
        let fix = "check the Machines' spec.clusterName, and that Cluster API's CRDs are installed";
        Self::logged(cluster, Problem::new(Code::NotFound, cluster, message, fix).warning())
    }

    fn logged(object: &ObjectRef, problem: Problem) -> Self {
        Self { target: EventTarget { object: object.clone(), uid: String::new() }, problem }
    }
}
