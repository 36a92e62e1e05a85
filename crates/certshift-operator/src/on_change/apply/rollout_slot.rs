//! One workload's place in the queue for a rollout, or the slot that it holds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::reconcile::{FairSemaphore, Permit};

/// A slot that is held unfairly is given up after this part of `--rollout-timeout`.
const FAIR_SHARE_OF_TIMEOUT: u32 = 10;
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) enum RolloutSlot {
    #[default]
    None,
    Waiting(oneshot::Receiver<Permit>),
    /// It has held the slot since this time.
    Held(Permit, Instant),
}

impl RolloutSlot {
    /// Joins the queue, unless it has a place there. A slot that is free is held at once.
    pub(crate) fn request(&mut self, slots: &Arc<FairSemaphore>, namespace: &str) {
        if matches!(self, Self::None) {
            *self = Self::Waiting(slots.request(namespace));
        }
        if let Self::Waiting(receiver) = self
            && let Ok(permit) = receiver.try_recv()
        {
            *self = Self::Held(permit, Instant::now());
        }
    }

    pub(crate) fn is_held(&self) -> bool {
        matches!(self, Self::Held(..))
    }

    /// Returns when a slot is granted. Meanwhile it gives up a slot that has been held for
    /// `timeout`, or that keeps another namespace from having any. So Pods that never become ready
    /// cannot stop the restarts of other tenants.
    pub(crate) async fn granted(&mut self, timeout: Duration) {
        let interval = (timeout / FAIR_SHARE_OF_TIMEOUT).max(MIN_CHECK_INTERVAL);
        loop {
            match self {
                Self::None => std::future::pending().await,
                Self::Waiting(receiver) => {
                    *self = receiver.await.map_or(Self::None, |it| Self::Held(it, Instant::now()));
                    return;
                }
                Self::Held(permit, since) => {
                    let held = since.elapsed();
                    if held >= timeout || (held >= interval && permit.is_unfair()) {
                        *self = Self::None;
                    } else {
                        tokio::time::sleep(interval.checked_sub(held).unwrap_or(interval)).await;
                    }
                }
            }
        }
    }
}
