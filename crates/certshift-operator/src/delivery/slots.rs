//! Limits how many rollouts run at once. A free slot goes to the waiting namespace with the fewest
//! running rollouts, and among those to the one that got a slot longest ago.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use certshift_files::lock;
use tokio::sync::oneshot;

pub(crate) struct RolloutSlots {
    max_running: usize,
    queue: Mutex<SlotQueue>,
}

/// The permission for one rollout. Dropping it frees the slot.
pub(crate) struct RolloutSlot {
    slots: Arc<RolloutSlots>,
    namespace: String,
}

#[derive(Default)]
struct SlotQueue {
    usage: BTreeMap<String, NamespaceSlotUsage>,
    /// How many slots have been granted so far.
    grants: u64,
    /// Each request with its namespace, oldest first.
    waiting: Vec<(String, oneshot::Sender<RolloutSlot>)>,
}

/// The namespace with the least usage is served next, so the order of the fields matters.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct NamespaceSlotUsage {
    running: usize,
    last_grant: u64,
}

impl RolloutSlots {
    pub(crate) fn new(max_running: u32) -> Arc<Self> {
        Arc::new(Self { max_running: max_running as usize, queue: Mutex::default() })
    }

    /// Joins the queue. Dropping the receiver leaves it again.
    pub(crate) fn request(self: &Arc<Self>, namespace: &str) -> oneshot::Receiver<RolloutSlot> {
        let (sender, receiver) = oneshot::channel();
        lock(&self.queue).waiting.push((namespace.to_owned(), sender));
        self.grant_next();
        receiver
    }

    /// Takes a slot past the queue and the cap, for a rollout that an earlier leader began.
    pub(crate) fn occupy(self: &Arc<Self>, namespace: &str) -> RolloutSlot {
        self.grant(&mut lock(&self.queue), namespace.to_owned())
    }

    pub(crate) fn running(&self) -> usize {
        lock(&self.queue).running()
    }

    pub(crate) fn waiting(&self) -> usize {
        lock(&self.queue).waiting.iter().filter(|(_, sender)| !sender.is_closed()).count()
    }

    fn grant_next(self: &Arc<Self>) {
        let mut queue = lock(&self.queue);
        queue.waiting.retain(|(_, sender)| !sender.is_closed());
        let usage_of = |namespace| queue.usage.get(namespace).copied().unwrap_or_default();
        let next =
            queue.waiting.iter().enumerate().min_by_key(|(_, (namespace, _))| usage_of(namespace));
        match next.map(|(index, _)| index) {
            None => queue.usage.retain(|_, usage| usage.running > 0),
            Some(index) if queue.running() < self.max_running => {
                let (namespace, sender) = queue.waiting.remove(index);
                let slot = self.grant(&mut queue, namespace);
                // If the receiver has just gone, the slot is dropped, and that needs the lock.
                drop(queue);
                let _ = sender.send(slot);
            }
            Some(_) => {}
        }
    }

    fn grant(self: &Arc<Self>, queue: &mut SlotQueue, namespace: String) -> RolloutSlot {
        queue.grants += 1;
        let usage = queue.usage.entry(namespace.clone()).or_default();
        *usage = NamespaceSlotUsage { running: usage.running + 1, last_grant: queue.grants };
        RolloutSlot { slots: self.clone(), namespace }
    }
}

impl SlotQueue {
    fn running(&self) -> usize {
        self.usage.values().map(|usage| usage.running).sum()
    }
}

impl Drop for RolloutSlot {
    fn drop(&mut self) {
        if let Some(usage) = lock(&self.slots.queue).usage.get_mut(&self.namespace) {
            usage.running = usage.running.saturating_sub(1);
        }
        self.slots.grant_next();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespaces_take_turns_however_many_each_has_queued() {
        let slots = RolloutSlots::new(1);
        let mut queue: Vec<_> = ["a", "a", "a", "a", "b", "b", "gone", "c"]
            .map(|name| (name, slots.request(name)))
            .into();
        queue.retain(|(name, _)| *name != "gone");
        let mut order = String::new();
        while let Some(slot) = queue.iter_mut().find_map(|(_, receiver)| receiver.try_recv().ok()) {
            assert_eq!(slots.running(), 1);
            order += &slot.namespace;
        }
        assert_eq!(order, "abcabaa");
    }
}
