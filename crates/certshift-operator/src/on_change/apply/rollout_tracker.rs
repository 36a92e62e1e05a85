//! One workload's place in the queue for a rollout, and the rollout that it has running.

use std::sync::Arc;
use std::time::Duration;

use certshift_core::{Problem, duration};
use certshift_kube::objects::Workload;
use certshift_kube::{ApiClient, ObjectRef};
use futures_util::future::OptionFuture;
use jiff::Timestamp;
use tokio::sync::oneshot;

use crate::delivery::{RestartMethod, RunningRollout, last_restart};
use crate::reconcile::{FairSemaphore, Permit};

pub(crate) struct RolloutTracker {
    slots: Arc<FairSemaphore>,
    timeout: Duration,
    request: SlotState,
    running: Option<RunningRollout>,
}

pub(crate) enum RolloutEvent {
    SlotGranted,
    /// The rollout has finished, after this long.
    Finished(Duration),
    /// The workload was deleted or paused before the rollout finished.
    Abandoned,
    Failed(Problem),
}

#[derive(Default)]
enum SlotState {
    #[default]
    None,
    Waiting(oneshot::Receiver<Permit>),
    Granted(Permit),
}

impl RolloutTracker {
    pub(crate) fn new(slots: Arc<FairSemaphore>, timeout: Duration) -> Self {
        Self { slots, timeout, request: SlotState::None, running: None }
    }

    /// Returns whether a restart may begin now, and joins the queue if not. A rollout that is
    /// running keeps its slot and its deadline, however often the workload is restarted.
    pub(crate) fn try_acquire_slot(&mut self, namespace: &str) -> bool {
        if self.running.is_some() {
            return true;
        }
        let poll = |mut receiver: oneshot::Receiver<_>| {
            receiver.try_recv().map_or(SlotState::Waiting(receiver), SlotState::Granted)
        };
        self.request = match std::mem::take(&mut self.request) {
            SlotState::None => poll(self.slots.request(namespace)),
            SlotState::Waiting(receiver) => poll(receiver),
            granted => granted,
        };
        matches!(self.request, SlotState::Granted(_))
    }

    /// Turns a granted slot into a running rollout, once the restart is written.
    pub(crate) fn begin(&mut self, method: RestartMethod) {
        if let SlotState::Granted(slot) = std::mem::take(&mut self.request) {
            self.running = Some(RunningRollout::new(slot, Timestamp::now(), method));
        }
    }

    /// Follows a rollout that an earlier leader began, if it is still within its timeout.
    pub(crate) fn resume(&mut self, namespace: &str, workload: &Workload, now: Timestamp) {
        let is_recent =
            |began: &Timestamp| *began <= now && duration::between(*began, now) < self.timeout;
        if let Some(began) = last_restart(workload).filter(is_recent)
            && let Ok(slot) = self.slots.request(namespace).try_recv()
        {
            self.running =
                Some(RunningRollout::new(slot, began, RestartMethod::TemplateAnnotation));
        }
    }

    pub(crate) fn leave_queue(&mut self) {
        self.request = SlotState::None;
    }

    /// Passes a slot that was granted but not used on to the next workload in the queue.
    pub(crate) fn release_unused_slot(&mut self) {
        if matches!(self.request, SlotState::Granted(_)) {
            self.leave_queue();
        }
    }

    /// Waits until a slot is granted or the running rollout ends. With neither ahead, it never returns.
    pub(crate) async fn next_event(
        &mut self,
        client: &ApiClient,
        object: &ObjectRef,
    ) -> RolloutEvent {
        // The future is boxed, so that the many tasks without a rollout stay small.
        let following = self
            .running
            .as_ref()
            .map(|rollout| Box::pin(rollout.follow(client, object, self.timeout)));
        let waiting = if let SlotState::Waiting(receiver) = &mut self.request {
            Some(receiver)
        } else {
            None
        };
        let end = tokio::select! {
            Some(slot) = OptionFuture::from(waiting) => {
                self.request = slot.map_or(SlotState::None, SlotState::Granted);
                return RolloutEvent::SlotGranted;
            }
            Some(end) = OptionFuture::from(following) => end,
            else => std::future::pending().await,
        };
        self.running = None;
        match end {
            Ok(Some(elapsed)) => RolloutEvent::Finished(elapsed),
            Ok(None) => RolloutEvent::Abandoned,
            Err(problem) => RolloutEvent::Failed(problem),
        }
    }
}
