//! The one thread that looks at every watched set of files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use certshift_core::{Code, Problem};

use crate::events::{Events, Hint};
use crate::hops::{self, Hop};
use crate::settle::Cause;
use crate::{Input, Status, Timing, Watched, lock};

/// Events past this many are dropped; the poll finds what they were about.
const QUEUE: usize = 4096;
/// Keeps a writer of many small pieces from causing a read for each.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

static INBOX: OnceLock<SyncSender<Message>> = OnceLock::new();
static REGISTERED: Mutex<Vec<Weak<dyn Look>>> = Mutex::new(Vec::new());

/// A set of files, as this thread sees it.
pub(crate) trait Look: Watched {
    fn inputs(&self) -> &[Input];
    fn timing(&self) -> Timing;
    /// Returns when to look again, if something has yet to settle.
    fn look(&self, cause: Cause) -> Option<Duration>;
}

enum Message {
    Register(Weak<dyn Look>, SyncSender<()>),
    Event(PathBuf, Hint),
    Prune,
}

/// The status of everything that this process watches.
pub fn statuses() -> Vec<Status> {
    let sets: Vec<_> = lock(&REGISTERED).iter().filter_map(Weak::upgrade).collect();
    sets.iter().map(|set| set.status()).collect()
}

pub(crate) fn register(set: Arc<dyn Look>) -> Result<(), Problem> {
    let mut registered = lock(&REGISTERED);
    if INBOX.get().is_none() {
        let (inbox, messages) = mpsc::sync_channel(QUEUE);
        std::thread::Builder::new()
            .name("certshift-watch".to_owned())
            .spawn(move || run(&messages))
            .map_err(|error| {
                let fix = "raise this process's limit on threads";
                Problem::new(
                    Code::Unreadable,
                    "the files",
                    format!("cannot be watched: {error}"),
                    fix,
                )
            })?;
        INBOX.get_or_init(|| inbox);
    }
    registered.retain(|set| set.strong_count() > 0);
    registered.push(Arc::downgrade(&set));
    drop(registered);

    let (armed, when_armed) = mpsc::sync_channel(1);
    if INBOX
        .get()
        .is_some_and(|inbox| inbox.send(Message::Register(Arc::downgrade(&set), armed)).is_ok())
    {
        // Waiting only spares the first change a quiet time, so a busy thread is not waited out.
        let _ = when_armed.recv_timeout(Duration::from_secs(1));
    }
    Ok(())
}

/// Has the thread let go of what dropped sets were watching.
pub(crate) fn prune() {
    offer(Message::Prune);
}

fn offer(message: Message) {
    if let Some(inbox) = INBOX.get() {
        let _ = inbox.try_send(message);
    }
}

fn run(messages: &Receiver<Message>) {
    let mut events = Events::new(|path, hint| offer(Message::Event(path, hint)));
    let mut entries: Vec<Entry> = Vec::new();
    loop {
        let due =
            entries.iter().map(|entry| entry.due.saturating_duration_since(Instant::now())).min();
        let first = messages.recv_timeout(due.unwrap_or(Duration::from_secs(3600)));
        for message in first.into_iter().chain(messages.try_iter().take(QUEUE)) {
            match message {
                Message::Register(set, armed) => {
                    let mut entry = Entry::new(set);
                    entry.arm(&mut events);
                    entries.push(entry);
                    let _ = armed.send(());
                }
                Message::Event(path, hint) => {
                    if hint == Hint::Moved {
                        events.forget(&path);
                    }
                    entries.iter_mut().for_each(|entry| entry.hear(&path, hint));
                }
                Message::Prune => {}
            }
        }

        let (count, now) = (entries.len(), Instant::now());
        entries.retain(|entry| entry.set.strong_count() > 0);
        // All values are published before any time goes into watches.
        let mut looked: Vec<_> = entries.iter_mut().filter(|entry| entry.due <= now).collect();
        looked.iter_mut().for_each(|entry| entry.look());
        looked.iter_mut().for_each(|entry| entry.arm(&mut events));
        if !looked.is_empty() || entries.len() != count {
            events.retain(
                &entries
                    .iter()
                    .flat_map(|entry| &entry.hops)
                    .map(|hop| hop.folder.as_path())
                    .collect(),
            );
        }
    }
}

struct Entry {
    set: Weak<dyn Look>,
    due: Instant,
    hops: BTreeSet<Hop>,
    /// Files that were written to and not closed since.
    open: BTreeSet<PathBuf>,
    finished: bool,
}

impl Entry {
    fn new(set: Weak<dyn Look>) -> Self {
        Self {
            set,
            due: Instant::now(),
            hops: BTreeSet::new(),
            open: BTreeSet::new(),
            finished: false,
        }
    }

    fn hear(&mut self, path: &Path, hint: Hint) {
        if !self.hops.iter().any(|hop| hop.covers(path)) {
            return;
        }
        let finished = match hint {
            Hint::Written => {
                self.open.insert(path.to_owned());
                false
            }
            Hint::Closed | Hint::Moved => {
                self.open.remove(path);
                true
            }
            // A link is whole from the start; a new file is still empty.
            Hint::Created => path.is_symlink(),
            Hint::Touched => false,
        };
        self.finished |= finished;
        self.due =
            self.due.min(Instant::now() + if finished { Duration::ZERO } else { SHORTEST_WAIT });
    }

    fn look(&mut self) {
        let Some(set) = self.set.upgrade() else { return };
        let cause = match std::mem::take(&mut self.finished) {
            _ if !self.open.is_empty() => Cause::Writing,
            true => Cause::Finished,
            false => Cause::Timer,
        };
        let wait = set.look(cause);
        if wait.is_none() {
            self.open.clear();
        }
        let poll = set.timing().poll;
        self.due = Instant::now() + wait.map_or(poll, |wait| wait.min(poll)).max(SHORTEST_WAIT);
    }

    fn arm(&mut self, events: &mut Events) {
        let Some(set) = self.set.upgrade().filter(|set| set.timing().events) else { return };
        let hops = hops::of(set.inputs());
        let new_watches = hops.iter().filter(|hop| events.arm(&hop.folder)).count();
        // Whatever happened before a watch was in place made no event.
        if new_watches > 0 || hops != self.hops {
            self.due = Instant::now();
        }
        self.hops = hops;
    }
}
