//! Everything that is known about a node at one moment. Checks and plans are functions of this alone.

use certshift_core::Problem;
use jiff::Timestamp;

use super::inventory::Inventory;
use super::live::LiveState;
use crate::node::KubeadmNode;
use crate::root::NodeRoot;
use crate::rotation::journal::Journal;
use crate::rotation::state::Rotation;

pub struct Observation {
    /// This is used only to spell paths and commands in messages.
    pub(crate) root: NodeRoot,
    pub(crate) inventory: Inventory,
    /// This is `None` for a tree whose processes are out of reach.
    pub(crate) live: Option<LiveState>,
    /// The cluster's latest rotation, if this node has a journal that can be read.
    pub(crate) rotation: Option<Rotation>,
    pub(crate) now: Timestamp,
}

impl Observation {
    pub async fn of(node: &KubeadmNode) -> Result<Self, Problem> {
        let files = Self::of_files(node)?;
        let live =
            if node.is_live { Some(LiveState::read(node, &files.inventory).await) } else { None };
        Ok(Self { live, now: Timestamp::now(), ..files })
    }

    pub(crate) fn of_files(node: &KubeadmNode) -> Result<Self, Problem> {
        let inventory = Inventory::read(node)?;
        let rotation = Journal::read(node).ok().flatten().map(|journal| journal.rotation().clone());
        Ok(Self { root: node.root.clone(), inventory, live: None, rotation, now: Timestamp::now() })
    }

    pub fn is_worker(&self) -> bool {
        self.inventory.layout.is_worker()
    }

    /// Adds what an earlier observation knew and the files no longer show: when the certificate
    /// expires that a process holds, after another tool has replaced it.
    pub fn remember(&mut self, earlier: &Self) {
        if let (Some(live), Some(earlier)) = (&mut self.live, &earlier.live) {
            live.remember(earlier);
        }
    }
}

impl KubeadmNode {
    /// Returns the name of the Node as the kubelet's certificate has it. It need not be the host's.
    pub fn name(&self) -> Result<Option<String>, Problem> {
        Ok(Inventory::read(self)?.node_name())
    }
}
