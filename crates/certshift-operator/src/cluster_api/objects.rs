//! The fields that certshift reads of Cluster API's objects, which are the same in both versions.

use certshift_core::Fingerprint;
use certshift_core::record::Record;
use certshift_kube::Kind;
use certshift_kube::objects::ObjectMetaExt;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

/// On a KubeadmConfig, this is the date that Cluster API measured. On a Machine, it overrides that.
pub(super) const EXPIRY_ANNOTATION: &str = "machine.cluster.x-k8s.io/certificates-expiry";
const PAUSED_ANNOTATION: &str = "cluster.x-k8s.io/paused";

/// The kinds of one version of Cluster API.
#[derive(Clone, Copy)]
pub(super) struct VersionedKinds {
    pub(super) cluster: Kind,
    pub(super) machine: Kind,
    pub(super) kubeadm_config: Kind,
}

impl VersionedKinds {
    pub(super) const NEWEST_FIRST: [Self; 2] = [
        Self {
            cluster: Kind::ClusterV1Beta2,
            machine: Kind::MachineV1Beta2,
            kubeadm_config: Kind::KubeadmConfigV1Beta2,
        },
        Self {
            cluster: Kind::ClusterV1Beta1,
            machine: Kind::MachineV1Beta1,
            kubeadm_config: Kind::KubeadmConfigV1Beta1,
        },
    ];
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Cluster {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: ClusterSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ClusterSpec {
    pub(super) paused: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Machine {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: MachineSpec,
    pub(super) status: MachineStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct MachineSpec {
    pub(super) cluster_name: String,
    pub(super) bootstrap: MachineBootstrap,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct MachineBootstrap {
    pub(super) config_ref: KindAndName,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct MachineStatus {
    pub(super) node_ref: Option<KindAndName>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct KindAndName {
    pub(super) kind: String,
    pub(super) name: String,
}

/// The value of `certshift.dev/renewal-seen`: the renewal that a KubeadmConfig was last reset for.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SeenRenewal {
    pub(super) apiserver: Fingerprint,
    /// When the reset was made, by the operator's own clock.
    pub(super) at: Timestamp,
}

impl Record for SeenRenewal {
    const VERSION: u32 = 1;
}

/// Cluster API's controllers leave such an object alone, and so does certshift.
pub(super) fn is_paused_or_deleting(metadata: &ObjectMeta) -> bool {
    metadata.deletion_timestamp.is_some() || metadata.annotation(PAUSED_ANNOTATION).is_some()
}
