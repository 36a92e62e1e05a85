//! What administrators, participants and the coordinator tell each other, besides the signed state.

use std::collections::BTreeSet;

use certshift_core::Problem;
use certshift_core::record::Record;
use certshift_node::{NodeFacts, Position, Signable, Signer};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// No list in a record is longer, so that each stays small in a cluster of any size.
pub(crate) const MAX_LISTED: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) id: String,
    /// By the API server's clock.
    pub(crate) created: Option<Timestamp>,
    /// The rotation that was the latest when the administrator saw the plan.
    pub(crate) after: Option<String>,
    pub(crate) order: Order,
}

/// What an administrator asks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub action: Action,
    pub skipped: BTreeSet<String>,
    pub allows_api_restart: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// No signers means all that `allows_api_restart` permits.
    Rotate {
        signers: BTreeSet<Signer>,
        lifetime_seconds: u64,
    },
    Extend {
        lifetime_seconds: u64,
    },
    Finish {
        is_forced: bool,
    },
    Abort,
}

/// The coordinator's reply to a request, which has no problems if the request was admitted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub(crate) request: String,
    pub(crate) problems: Vec<Problem>,
}

/// What the coordinator waits for. It only informs, so it is not signed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) position: Position,
    /// The first of them.
    pub(crate) holds: Vec<Hold>,
    pub(crate) hold_count: usize,
}

/// A node or an object that keeps a step from ending.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub name: String,
    pub reason: String,
}

/// What a participant says about its node. That of a control-plane node is signed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) node: String,
    /// This and the other time are by the node's clock.
    pub(crate) checked: Timestamp,
    pub(crate) facts: NodeFacts,
    /// The errors in the node's files, while no rotation is under way.
    pub(crate) errors: Vec<Problem>,
    pub(crate) position: Option<Position>,
    /// The counter of the state that a control-plane node follows.
    pub(crate) counter: u64,
    /// The one-time key to which the node wants the keys sealed.
    pub(crate) recipient: Option<String>,
    pub(crate) has_keys: bool,
    /// What the node still lacks at `position`.
    pub(crate) lagging: Vec<String>,
    /// Whether the node has tried the step and failed. Other nodes then do not begin it.
    pub(crate) has_failed: bool,
    /// Whether the node lags only because of something else, such as another node that is down.
    pub(crate) is_waiting: bool,
    pub(crate) wants_turn: bool,
    pub(crate) dependants: Vec<Problem>,
    pub(crate) pending_restarts: Vec<String>,
    pub(crate) volumes_updated: Option<Timestamp>,
}

impl Record for Request {
    const VERSION: u32 = 1;
}

impl Record for Answer {
    const VERSION: u32 = 1;
}

impl Record for Progress {
    const VERSION: u32 = 1;
}

impl Record for Report {
    const VERSION: u32 = 1;
}

impl Signable for Report {
    const CONTEXT: &str = "certshift node report";
}
