//! What an agent has published on its Node.

use crate::names::Component;
use crate::rotation::step::Position;

#[derive(Debug)]
pub(super) struct Report {
    pub(super) position: Position,
    pub(super) lagging: Vec<String>,
    pub(super) recipient: Option<String>,
    pub(super) pending_restarts: Vec<Component>,
}
