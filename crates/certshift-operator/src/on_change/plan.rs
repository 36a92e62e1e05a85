//! Decides what a change leads to, and when. Nothing here does I/O or reads a clock.

mod change;
mod debounce;
mod delivery_state;
mod draft;
mod field_owners;
mod keda_nudge;
mod memory;
mod planner;
mod pod_evidence;
mod problems;
mod restart;
mod rollout;
mod scalers;
mod steps;

pub(super) use debounce::Debouncer;
pub(super) use delivery_state::DeliveryState;
pub(super) use draft::Timing;
pub(super) use keda_nudge::undo_nudge_patch;
pub(super) use memory::{Memory, Now};
pub(super) use planner::plan;
pub(super) use pod_evidence::PodEvidence;
pub(super) use steps::{Action, ActionTaken, Need, Plan, Step};
