//! Limits the nodes that run at once, however many tests do.

use std::sync::{Condvar, Mutex};

/// With more on two cores, a cluster whose certificates last minutes can expire before it has started.
const MAX_NODES: usize = 9;

static RUNNING: Mutex<usize> = Mutex::new(0);
static RELEASED: Condvar = Condvar::new();

/// The right to run some nodes, until it is dropped.
pub(crate) struct Reservation(usize);

impl Reservation {
    pub(crate) fn wait_for(nodes: usize) -> Self {
        assert!(nodes <= MAX_NODES);
        let is_full = |running: &mut usize| *running + nodes > MAX_NODES;
        *RELEASED.wait_while(RUNNING.lock().unwrap(), is_full).unwrap() += nodes;
        Self(nodes)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *RUNNING.lock().unwrap() -= self.0;
        RELEASED.notify_all();
    }
}
