//! What a plan consists of.

use std::time::{Duration, Instant};

use certshift_core::Problem;
use certshift_kube::ObjectRef;
use certshift_kube::patch::MergePatch;
use jiff::Timestamp;

use super::Memory;
use crate::delivery::RestartMethod;
use crate::on_change::record::StoredAnnotations;

#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) steps: Vec<Step>,
    /// Why it acts or waits. It completes the sentence "certshift would …".
    pub(crate) reason: String,
    pub(crate) problems: Vec<Problem>,
    /// What the plan lacks to go further. Once the task has it, it plans again.
    pub(crate) needs: Option<Need>,
    /// When to reconcile again if nothing changes meanwhile.
    pub(crate) requeue_after: Option<Duration>,
    /// Whether a change of the workload's status calls for a reconcile.
    pub(crate) follows_progress: bool,
    /// What the task remembers from now on. `Step::note_in` adds each step that succeeds.
    pub(crate) memory: Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Pods,
    RolloutSlot,
}

/// Each write to the consumer fails if the consumer has changed since it was observed.
pub(crate) enum Step {
    /// Writes the annotations, where no action is needed or possible.
    Store(StoredAnnotations),
    /// Takes an action, and writes the annotations with it. An action that a certificate causes is
    /// routine, and does not slow later ones down.
    Act {
        action: Action,
        store: StoredAnnotations,
        is_routine: bool,
    },
    /// Takes back a nudge that was interrupted.
    UndoNudge(MergePatch),
    Event {
        reason: &'static str,
        message: String,
    },
}

pub(crate) enum Action {
    Restart {
        method: RestartMethod,
        time: Timestamp,
        /// This is false for a paused or `OnDelete` workload, which has no rollout to follow.
        replaces_pods: bool,
        /// Each source of the workload, with the `resourceVersion` that was read.
        sources: Vec<(ObjectRef, String)>,
    },
    Refresh {
        pods: Vec<ObjectRef>,
        time: Timestamp,
    },
    Nudge(MergePatch),
}

/// What was done about a change, as metrics and Events name it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ActionTaken {
    Restart,
    Reload,
    Nudge,
}

impl Action {
    pub(crate) fn taken(&self) -> ActionTaken {
        match self {
            Self::Restart { .. } => ActionTaken::Restart,
            Self::Refresh { .. } => ActionTaken::Reload,
            Self::Nudge(_) => ActionTaken::Nudge,
        }
    }
}

impl Step {
    /// Adds to `memory` that this step has been carried out.
    pub(crate) fn note_in(&self, memory: &mut Memory, now: Instant) {
        let Self::Act { action, is_routine, .. } = self else { return };
        if matches!(action, Action::Restart { .. }) {
            (memory.last_problem, memory.refresh_problem) = (None, None);
        }
        let debouncer = match action {
            Action::Restart { .. } => &mut memory.restarts,
            Action::Refresh { .. } | Action::Nudge(_) => &mut memory.updates,
        };
        if *is_routine {
            debouncer.clear_pending();
        } else {
            debouncer.record_action(now);
        }
        if let Action::Restart { method, time, replaces_pods: true, .. } = action {
            memory.begin_rollout(*method, *time, now);
        }
    }
}

impl ActionTaken {
    pub(crate) const ALL: [Self; 3] = [Self::Restart, Self::Reload, Self::Nudge];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Restart => "restart",
            Self::Reload => "reload",
            Self::Nudge => "nudge",
        }
    }

    pub(crate) fn event_reason(self) -> &'static str {
        match self {
            Self::Restart => "Restarted",
            Self::Reload => "Refreshed",
            Self::Nudge => "Nudged",
        }
    }
}
