//! Delivers a change: restarts a workload, refreshes its volumes, or nudges KEDA.

mod counters;
mod fingerprint_store;
mod keda_nudge;
mod refresh;
mod rollout_tracker;

pub(super) use counters::ActionCounters;
pub(super) use fingerprint_store::FingerprintStore;
pub(super) use keda_nudge::{nudge, undo_nudge};
pub(super) use refresh::refresh_pods;
pub(super) use rollout_tracker::{RolloutEvent, RolloutTracker};
