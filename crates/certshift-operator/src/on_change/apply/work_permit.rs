//! The permit that a task holds while it makes requests.

use std::sync::Arc;
use std::time::Duration;

use crate::reconcile::{FairSemaphore, Permit};

pub(crate) struct WorkPermit<'a> {
    semaphore: &'a Arc<FairSemaphore>,
    namespace: &'a str,
    permit: Option<Permit>,
}

impl<'a> WorkPermit<'a> {
    pub(crate) async fn acquire(semaphore: &'a Arc<FairSemaphore>, namespace: &'a str) -> Self {
        Self { semaphore, namespace, permit: semaphore.acquire(namespace).await }
    }

    /// Lets others work for at least `pause`, and then queues again.
    pub(super) async fn release_for(&mut self, pause: Duration) {
        self.permit = None;
        tokio::time::sleep(pause).await;
        self.permit = self.semaphore.acquire(self.namespace).await;
    }
}
