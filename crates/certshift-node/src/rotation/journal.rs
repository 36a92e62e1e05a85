//! What a node keeps on its own disk about a rotation, so that it can work while the API is down.

use std::path::{Path, PathBuf};

use certshift_core::Problem;
use certshift_core::record::{self, Record};
use certshift_core::sealing::RecipientKey;
use certshift_runtime::{durable, record_file};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::key_ring::KeyRing;
use super::signed::Signed;
use super::state::{Purpose, Rotation};
use super::step::{Position, Step};
use crate::node::KubeadmNode;

const PATH: &str = "/var/lib/certshift/rotation.json";
const IF_DAMAGED: &str =
    "move it away; the agent then gets the state, and any keys, from the other nodes again";

#[derive(Clone)]
pub struct Journal {
    pub state: Signed<Rotation>,
    pub local: LocalProgress,
}

/// The part of a journal that differs from node to node. Its times are by this node's clock.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LocalProgress {
    /// The one-time key, until the keys that are sealed to it have been opened.
    pub recipient: Option<RecipientKey>,
    pub keys: KeyRing,
    /// The last step in which this node was allowed to change its files.
    pub begun: Option<Position>,
    /// When the node learned that every API server signs tokens with the key that is to stay.
    pub tokens_switched: Option<Timestamp>,
    /// When all Pods' volumes were first seen to have the new cluster CA.
    pub volumes_updated: Option<Timestamp>,
    /// Whether the node has done all that the rotation asks. It then only keeps the cross-signed
    /// certificates in place, and leaves later changes by hand alone.
    pub is_complete: bool,
}

/// A state, as one node has to carry it out.
#[derive(Clone, Copy)]
pub struct Assignment<'a> {
    pub rotation: &'a Rotation,
    pub local: &'a LocalProgress,
}

#[derive(Serialize, Deserialize)]
struct JournalFile {
    state: String,
    local: LocalProgress,
}

impl Journal {
    pub fn read(node: &KubeadmNode) -> Result<Option<Self>, Problem> {
        let path = path(node);
        let Some(bytes) = certshift_files::read_if_present(&path)? else { return Ok(None) };
        let JournalFile { state, local } = record::decode(path.display(), &bytes, IF_DAMAGED)?;
        Ok(Some(Self { state: Signed::decode(path.display(), &state, IF_DAMAGED)?, local }))
    }

    /// Writes nothing if the file has this content already.
    pub fn write(&self, node: &KubeadmNode) -> Result<(), Problem> {
        let path = path(node);
        path.parent().map_or(Ok(()), |folder| durable::create_folder(folder, 0o700))?;
        record_file::write(
            &path,
            &JournalFile { state: self.state.encode(), local: self.local.clone() },
        )
    }

    /// Returns the journal of `node_name` once it has accepted `state`.
    pub fn following(
        previous: Option<Self>,
        state: Signed<Rotation>,
        node_name: &str,
        now: Timestamp,
    ) -> Self {
        let rotation = state.content();
        let previous = previous.filter(|it| it.rotation().id == rotation.id);
        let has_turned_back =
            previous.as_ref().is_some_and(|it| it.rotation().is_aborting != rotation.is_aborting);
        let mut local = previous.map(|it| it.local).unwrap_or_default();
        if has_turned_back {
            local.tokens_switched = None;
        }
        if rotation.step >= Step::Kubelets {
            local.tokens_switched.get_or_insert(now);
        }
        let sealed = local.recipient.as_ref().zip(rotation.sealed_keys.get(node_name));
        if let Some(keys) =
            sealed.and_then(|(key, it)| KeyRing::open(&rotation.id, node_name, key, it))
        {
            (local.keys, local.recipient) = (keys, None);
        }
        Self { state, local }
    }

    /// Makes a one-time key, if a control-plane node with this journal has to ask for the keys.
    pub fn enrol(&mut self) -> Result<(), Problem> {
        if self.assignment().lacks_keys() && self.local.recipient.is_none() {
            self.local.recipient = Some(RecipientKey::generate()?);
        }
        Ok(())
    }

    /// Forgets the keys. Those that stay in use are in the node's key files.
    pub fn complete(&mut self) {
        let volumes_updated = self.local.volumes_updated;
        self.local =
            LocalProgress { volumes_updated, is_complete: true, ..LocalProgress::default() };
    }

    pub fn rotation(&self) -> &Rotation {
        self.state.content()
    }

    pub fn assignment(&self) -> Assignment<'_> {
        Assignment { rotation: self.rotation(), local: &self.local }
    }
}

impl Assignment<'_> {
    pub fn lacks_keys(self) -> bool {
        let Self { rotation, local } = self;
        rotation.purpose == Purpose::Rotate && rotation.is_active() && local.keys.is_empty()
    }
}

impl Record for JournalFile {
    const VERSION: u32 = 1;
}

fn path(node: &KubeadmNode) -> PathBuf {
    node.root.resolve(Path::new(PATH))
}
