//! The steps of a rotation, and the phases in which users see them.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// Each step ends on every node before the next begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// Each node shows that it is healthy, and a control-plane node publishes a one-time key.
    Enrol,
    /// The new keys reach the control-plane nodes.
    Distribute,
    /// The manifests get the flags that the later steps need.
    Configure,
    /// The new signers are trusted beside the old ones.
    Trust,
    /// The control plane signs with the new signers, and has certificates from them.
    Switch,
    /// Each kubelet gets a new certificate, and restarts, which renews its Pods' volumes.
    Kubelets,
    /// A person replaces the kubeconfigs outside the cluster.
    Wait,
    /// The old signers leave the nodes' files and processes.
    Distrust,
    /// The old CAs leave the cluster's ConfigMaps, and what reads those.
    Prune,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum ClusterPhase {
    Preparing,
    Trusting,
    Switching,
    Waiting,
    Retiring,
    Steady,
}

/// One step of one rotation. An abort passes some steps again, with the old signers as its goal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub id: String,
    pub step: Step,
    pub is_aborting: bool,
}

impl Step {
    pub fn phase(self) -> ClusterPhase {
        match self {
            Self::Enrol | Self::Distribute | Self::Configure => ClusterPhase::Preparing,
            Self::Trust => ClusterPhase::Trusting,
            Self::Switch | Self::Kubelets => ClusterPhase::Switching,
            Self::Wait => ClusterPhase::Waiting,
            Self::Distrust | Self::Prune => ClusterPhase::Retiring,
            Self::Done => ClusterPhase::Steady,
        }
    }
}

impl ClusterPhase {
    pub const ALL: [Self; 6] = [
        Self::Preparing,
        Self::Trusting,
        Self::Switching,
        Self::Waiting,
        Self::Retiring,
        Self::Steady,
    ];
}

impl Display for ClusterPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
