//! The cap on rollouts in flight. A free slot goes to the namespace that has had least.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use certshift_files::lock;

pub(super) struct Slots {
    most: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For each namespace: its rollouts in flight, and the turn that it last had.
    served: BTreeMap<String, (usize, u64)>,
    turn: u64,
    waiting: Vec<(String, oneshot::Sender<Slot>)>,
}

pub(super) struct Slot {
    slots: Arc<Slots>,
    namespace: String,
}

impl Slots {
    pub(super) fn new(most: u32) -> Arc<Self> {
        Arc::new(Self { most: most as usize, state: Mutex::default() })
    }

    /// Dropping the receiver gives up the place in the queue.
    pub(super) fn request(self: &Arc<Self>, namespace: &str) -> oneshot::Receiver<Slot> {
        let (sender, receiver) = oneshot::channel();
        lock(&self.state).waiting.push((namespace.to_owned(), sender));
        self.hand_out();
        receiver
    }

    /// For a rollout that an earlier leader began.
    pub(super) fn occupy(self: &Arc<Self>, namespace: &str) -> Slot {
        self.take(&mut lock(&self.state), namespace.to_owned())
    }

    /// Running and waiting.
    pub(super) fn counts(&self) -> (usize, usize) {
        let state = lock(&self.state);
        (state.running(), state.waiting.iter().filter(|(_, sender)| !sender.is_closed()).count())
    }

    fn hand_out(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        state.waiting.retain(|(_, sender)| !sender.is_closed());
        let share = |namespace| state.served.get(namespace).copied().unwrap_or_default();
        let next =
            state.waiting.iter().enumerate().min_by_key(|(_, (namespace, _))| share(namespace));
        match next.map(|(index, _)| index) {
            None => state.served.retain(|_, (running, _)| *running > 0),
            Some(index) if state.running() < self.most => {
                let (namespace, sender) = state.waiting.remove(index);
                let slot = self.take(&mut state, namespace);
                // A slot that nobody takes is dropped, which needs the lock.
                drop(state);
                let _ = sender.send(slot);
            }
            Some(_) => {}
        }
    }

    fn take(self: &Arc<Self>, state: &mut State, namespace: String) -> Slot {
        state.turn += 1;
        let (running, turn) = state.served.entry(namespace.clone()).or_default();
        (*running, *turn) = (*running + 1, state.turn);
        Slot { slots: self.clone(), namespace }
    }
}

impl State {
    fn running(&self) -> usize {
        self.served.values().map(|(running, _)| running).sum()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some((running, _)) = lock(&self.slots.state).served.get_mut(&self.namespace) {
            *running = running.saturating_sub(1);
        }
        self.slots.hand_out();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespaces_take_turns_however_many_each_has_queued() {
        let slots = Slots::new(1);
        let mut queue: Vec<_> = ["a", "a", "a", "a", "b", "b", "gone", "c"]
            .map(|name| (name, slots.request(name)))
            .into();
        queue.retain(|(name, _)| *name != "gone");
        let mut order = String::new();
        while let Some(slot) = queue.iter_mut().find_map(|(_, receiver)| receiver.try_recv().ok()) {
            assert_eq!(slots.counts().0, 1);
            order += &slot.namespace;
        }
        assert_eq!(order, "abcabaa");
    }
}
