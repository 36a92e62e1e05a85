//! Limits how much work is in flight. A free permit goes to the waiting namespace that holds the
//! fewest, and among those to the one that got a permit longest ago.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use certshift_files::lock;
use tokio::sync::oneshot;

pub(crate) struct FairSemaphore {
    capacity: usize,
    /// How many permits one namespace may hold.
    namespace_limit: usize,
    queue: Mutex<Queue>,
}

/// The permission for one piece of work. Dropping it frees its place.
pub(crate) struct Permit {
    /// This is `None` for a permit that nobody received.
    semaphore: Option<Arc<FairSemaphore>>,
    namespace: String,
}

#[derive(Default)]
struct Queue {
    namespaces: BTreeMap<String, NamespaceQueue>,
    /// The namespaces that have requests, in the order in which they are served.
    next: BTreeSet<(Usage, String)>,
    held: usize,
    /// How many permits have been granted so far.
    grants: u64,
}

#[derive(Default)]
struct NamespaceQueue {
    usage: Usage,
    /// The oldest request is first.
    requests: VecDeque<oneshot::Sender<Permit>>,
}

/// The namespace with the least usage is served next, so the order of the fields matters.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Usage {
    held: usize,
    last_grant: u64,
}

impl FairSemaphore {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        Self::with_namespace_limit(capacity, capacity)
    }

    /// Keeps permits free for others while one namespace's work is slow, as behind a slow webhook.
    pub(crate) fn with_namespace_limit(capacity: usize, namespace_limit: usize) -> Arc<Self> {
        Arc::new(Self { capacity, namespace_limit, queue: Mutex::default() })
    }

    /// Joins the queue. Dropping the receiver leaves it again.
    pub(crate) fn request(self: &Arc<Self>, namespace: &str) -> oneshot::Receiver<Permit> {
        let (sender, receiver) = oneshot::channel();
        let mut queue = lock(&self.queue);
        queue.update(namespace, |own| own.requests.push_back(sender));
        self.grant_free_permits(&mut queue);
        receiver
    }

    /// Waits for a permit. The result is never `None`, since the semaphore answers every request.
    pub(crate) async fn acquire(self: &Arc<Self>, namespace: &str) -> Option<Permit> {
        self.request(namespace).await.ok()
    }

    pub(crate) fn held(&self) -> usize {
        lock(&self.queue).held
    }

    pub(crate) fn waiting(&self) -> usize {
        let queue = lock(&self.queue);
        let requests = queue.namespaces.values().flat_map(|own| &own.requests);
        requests.filter(|sender| !sender.is_closed()).count()
    }

    fn grant_free_permits(self: &Arc<Self>, queue: &mut Queue) {
        while queue.held < self.capacity
            && let Some((usage, namespace)) = queue.next.first().cloned()
            && usage.held < self.namespace_limit
        {
            let (number, mut is_granted) = (queue.grants + 1, false);
            queue.update(&namespace, |own| {
                let Some(sender) = own.requests.pop_front() else { return };
                let permit = Permit { semaphore: Some(self.clone()), namespace: namespace.clone() };
                match sender.send(permit) {
                    Ok(()) => {
                        own.usage = Usage { held: own.usage.held + 1, last_grant: number };
                        is_granted = true;
                    }
                    // Dropping it as it is would take the lock a second time.
                    Err(mut unwanted) => unwanted.semaphore = None,
                }
            });
            queue.grants = number;
            queue.held += usize::from(is_granted);
        }
    }
}

impl Queue {
    /// Changes one namespace's queue, and keeps its place in `next` right.
    fn update(&mut self, namespace: &str, change: impl FnOnce(&mut NamespaceQueue)) {
        let own = self.namespaces.entry(namespace.to_owned()).or_default();
        self.next.remove(&(own.usage, namespace.to_owned()));
        change(own);
        if !own.requests.is_empty() {
            self.next.insert((own.usage, namespace.to_owned()));
        }
    }

    /// While others wait, a namespace's last grant is remembered, or it would always come first.
    fn forget_idle_namespaces(&mut self) {
        if self.next.is_empty() {
            self.namespaces.retain(|_, own| own.usage.held > 0);
        }
    }
}

impl Permit {
    /// Whether its namespace holds several permits, while one that holds none is waiting.
    pub(crate) fn is_unfair(&self) -> bool {
        let Some(semaphore) = &self.semaphore else { return false };
        let queue = lock(&semaphore.queue);
        let is_left_out = |other: &NamespaceQueue| {
            other.usage.held == 0 && other.requests.iter().any(|sender| !sender.is_closed())
        };
        queue.namespaces.get(&self.namespace).is_some_and(|own| own.usage.held > 1)
            && queue.namespaces.values().any(is_left_out)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Some(semaphore) = self.semaphore.take() else { return };
        let mut queue = lock(&semaphore.queue);
        queue.held = queue.held.saturating_sub(1);
        queue.update(&self.namespace, |own| own.usage.held = own.usage.held.saturating_sub(1));
        semaphore.grant_free_permits(&mut queue);
        queue.forget_idle_namespaces();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_at_its_limit_leaves_permits_for_others() {
        let semaphore = FairSemaphore::with_namespace_limit(3, 2);
        let mut requests = ["a", "a", "a", "b"].map(|name| semaphore.request(name));
        let permits = requests.each_mut().map(|receiver| receiver.try_recv().ok());
        assert_eq!(permits.each_ref().map(Option::is_some), [true, true, false, true]);
        drop(permits);
        assert!(requests[2].try_recv().is_ok());
    }

    #[test]
    fn namespaces_take_turns_however_many_each_has_queued() {
        let semaphore = FairSemaphore::new(1);
        let mut queue: Vec<_> = ["a", "a", "a", "a", "b", "b", "gone", "c"]
            .map(|name| (name, semaphore.request(name)))
            .into();
        queue.retain(|(name, _)| *name != "gone");
        let mut order = String::new();
        while let Some(permit) = queue.iter_mut().find_map(|(_, receiver)| receiver.try_recv().ok())
        {
            assert_eq!(semaphore.held(), 1);
            order += &permit.namespace;
        }
        assert_eq!(order, "abcabaa");
        assert!(lock(&semaphore.queue).namespaces.is_empty());
    }
}
