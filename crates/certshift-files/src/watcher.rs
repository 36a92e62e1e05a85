//! The one thread that checks every watched set of files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use certshift_core::Problem;

use crate::events::{FileEvent, FolderWatches};
use crate::settle::Cause;
use crate::watch_targets::{self, WatchTarget};
use crate::{FileSetStatus, Input, MetadataDigest, RereadSchedule, Timing, Watched, lock, startup};

/// Events beyond this many are dropped, and the poll finds their changes.
const QUEUE_LENGTH: usize = 4096;
/// The shortest time between two checks, so that many small writes do not each cause a read.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);
/// A look at a large set's metadata is followed by a rest that is this many times as long, but no
/// longer than `MAX_POLL_STRETCH` poll intervals.
const REST_FACTOR: u32 = 250;
const MAX_POLL_STRETCH: u32 = 3;

static INBOX: OnceLock<SyncSender<Message>> = OnceLock::new();
static REGISTERED: Mutex<Vec<Weak<dyn FileSet>>> = Mutex::new(Vec::new());
static CURRENT_READ: Mutex<Option<(PathBuf, Instant)>> = Mutex::new(None);

/// A set of files, as this thread sees it.
pub(crate) trait FileSet: Watched {
    fn inputs(&self) -> &[Input];
    fn timing(&self) -> Timing;
    fn is_usable(&self) -> bool;
    /// The metadata of the files, if they are costly to read and no change is waiting to load.
    fn metadata_if_large(&self) -> Option<MetadataDigest>;
    /// Reads the files and loads any change. Returns how soon to check again, if a change has yet
    /// to settle.
    fn check(&self, cause: Cause) -> Option<Duration>;
}

enum Message {
    Register(Weak<dyn FileSet>, SyncSender<()>),
    Event(PathBuf, FileEvent),
    Prune,
}

/// The status of everything that this process watches.
pub fn statuses() -> Vec<FileSetStatus> {
    registered().iter().map(|set| set.status()).collect()
}

/// The first path of a watched set whose value has expired, if there is one.
pub fn first_unusable() -> Option<PathBuf> {
    Some(registered().iter().find(|set| !set.is_usable())?.inputs().first()?.path().to_owned())
}

/// The first path of the set that the thread is working on, and since when.
pub fn current_read() -> Option<(PathBuf, Instant)> {
    lock(&CURRENT_READ).clone()
}

fn begin_read(set: &dyn FileSet) {
    *lock(&CURRENT_READ) = set.inputs().first().map(|it| (it.path().to_owned(), Instant::now()));
}

fn registered() -> Vec<Arc<dyn FileSet>> {
    lock(&REGISTERED).iter().filter_map(Weak::upgrade).collect()
}

pub(crate) fn register(set: Arc<dyn FileSet>) -> Result<(), Problem> {
    let mut registered = lock(&REGISTERED);
    if INBOX.get().is_none() {
        let (inbox, messages) = mpsc::sync_channel(QUEUE_LENGTH);
        startup::spawn("certshift-watch", move || run(&messages))?;
        INBOX.get_or_init(|| inbox);
    }
    registered.retain(|set| set.strong_count() > 0);
    registered.push(Arc::downgrade(&set));
    drop(registered);

    let (done, when_done) = mpsc::sync_channel(1);
    if INBOX
        .get()
        .is_some_and(|inbox| inbox.send(Message::Register(Arc::downgrade(&set), done)).is_ok())
    {
        // Wait until the watches are in place. That only saves the first change a quiet time, so
        // the wait for a busy thread is limited.
        let _ = when_done.recv_timeout(Duration::from_secs(1));
    }
    Ok(())
}

/// Tells the thread to remove the watches of the sets that were dropped.
pub(crate) fn prune() {
    try_send(Message::Prune);
}

fn try_send(message: Message) {
    if let Some(inbox) = INBOX.get() {
        let _ = inbox.try_send(message);
    }
}

fn run(messages: &Receiver<Message>) {
    let mut watches = FolderWatches::new(|path, event| try_send(Message::Event(path, event)));
    let mut schedule: Vec<ScheduledSet> = Vec::new();
    loop {
        let due = schedule
            .iter()
            .map(|scheduled| scheduled.due.saturating_duration_since(Instant::now()))
            .min();
        *lock(&CURRENT_READ) = None;
        let first = messages.recv_timeout(due.unwrap_or(Duration::from_secs(3600)));
        for message in first.into_iter().chain(messages.try_iter().take(QUEUE_LENGTH)) {
            match message {
                Message::Register(set, done) => {
                    let mut scheduled = ScheduledSet::new(set);
                    scheduled.update_watches(&mut watches);
                    schedule.push(scheduled);
                    let _ = done.send(());
                }
                Message::Event(path, event) => {
                    if event == FileEvent::Moved {
                        watches.unwatch(&path);
                    }
                    schedule.iter_mut().for_each(|scheduled| scheduled.on_event(&path, event));
                }
                Message::Prune => {}
            }
        }

        let (count, now) = (schedule.len(), Instant::now());
        schedule.retain(|scheduled| scheduled.set.strong_count() > 0);
        // Publish all new values first, because updating the watches takes time.
        let mut due_sets: Vec<_> =
            schedule.iter_mut().filter(|scheduled| scheduled.due <= now).collect();
        due_sets.retain_mut(|scheduled| scheduled.check() == CheckDepth::Content);
        due_sets.iter_mut().for_each(|scheduled| scheduled.update_watches(&mut watches));
        if !due_sets.is_empty() || schedule.len() != count {
            watches.retain(
                &schedule
                    .iter()
                    .flat_map(|scheduled| &scheduled.targets)
                    .map(|target| target.folder.as_path())
                    .collect(),
            );
        }
    }
}

/// A set of files, with the time of its next check and the events since the last.
struct ScheduledSet {
    set: Weak<dyn FileSet>,
    due: Instant,
    targets: BTreeSet<WatchTarget>,
    /// Files that were written to and not closed since.
    open: BTreeSet<PathBuf>,
    /// Whether an event since the last check said that a writer has finished.
    finished: bool,
    reread: RereadSchedule,
}

#[derive(PartialEq, Eq)]
enum CheckDepth {
    Content,
    /// The files were not read, because they are many and seem unchanged.
    Metadata,
}

impl ScheduledSet {
    fn new(set: Weak<dyn FileSet>) -> Self {
        Self {
            set,
            due: Instant::now(),
            targets: BTreeSet::new(),
            open: BTreeSet::new(),
            finished: false,
            reread: RereadSchedule::default(),
        }
    }

    fn on_event(&mut self, path: &Path, event: FileEvent) {
        if !self.targets.iter().any(|target| target.covers(path)) {
            return;
        }
        let finished = match event {
            FileEvent::Written => {
                self.open.insert(path.to_owned());
                false
            }
            FileEvent::Closed | FileEvent::Moved => {
                self.open.remove(path);
                true
            }
            // A new link is complete at once, but a new file is still empty.
            FileEvent::Created => path.is_symlink(),
            FileEvent::Touched => false,
        };
        self.finished |= finished;
        self.reread = RereadSchedule::default();
        self.due =
            self.due.min(Instant::now() + if finished { Duration::ZERO } else { SHORTEST_WAIT });
    }

    fn check(&mut self) -> CheckDepth {
        let Some(set) = self.set.upgrade() else { return CheckDepth::Metadata };
        begin_read(&*set);
        let (poll, began) = (set.timing().poll, Instant::now());
        // After an event the files are read anyway, and a change should not wait for the metadata.
        let metadata = (!self.finished).then(|| set.metadata_if_large()).flatten();
        if metadata.is_some_and(|metadata| !self.reread.is_due(&metadata, Instant::now())) {
            let rest = (began.elapsed() * REST_FACTOR).min(poll * MAX_POLL_STRETCH);
            self.due = Instant::now() + rest.max(poll).max(SHORTEST_WAIT);
            return CheckDepth::Metadata;
        }
        let cause = match std::mem::take(&mut self.finished) {
            _ if !self.open.is_empty() => Cause::Writing,
            true => Cause::Finished,
            false => Cause::Timer,
        };
        let wait = set.check(cause);
        if wait.is_none() {
            self.open.clear();
        }
        self.due = Instant::now() + wait.map_or(poll, |wait| wait.min(poll)).max(SHORTEST_WAIT);
        CheckDepth::Content
    }

    fn update_watches(&mut self, watches: &mut FolderWatches) {
        let Some(set) = self.set.upgrade().filter(|set| set.timing().events) else { return };
        begin_read(&*set);
        let targets = watch_targets::of(set.inputs());
        let new_watches = targets.iter().filter(|target| watches.watch(&target.folder)).count();
        // Check again, because a change before the watch was in place made no event.
        if new_watches > 0 || targets != self.targets {
            self.due = Instant::now();
        }
        self.targets = targets;
    }
}
