//! Decides what a change leads to, and when. Nothing here does I/O or reads a clock.

mod change;
mod debounce;
mod keda_nudge;

pub(super) use change::{ActionTaken, Change};
pub(super) use debounce::Debouncer;
pub(super) use keda_nudge::{is_paused_in_keda, nudge_patch, undo_nudge_patch};
