//! A value that follows its files and always holds the last good one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use certshift_core::text::printable;
use certshift_core::{Certificate, Code, Problem, ReportOnce, duration};
use jiff::Timestamp;
use tokio::sync::watch;

use crate::settle::{Cause, Pending};
use crate::snapshot::SnapshotRead;
use crate::watcher::{self, FileSet};
use crate::{
    Change, FileSetKind, FileSetStatus, Handle, Input, Loader, MetadataDigest, Snapshot, Timing,
    Update, Watched, lock, mounts, warn,
};

/// A value that is reloaded when its files change. They are watched until the last clone is
/// dropped.
pub struct Live<L: Loader>(Arc<Shared<L>>);

impl<L: Loader> Live<L> {
    /// Loads the first value, which must be good, and starts watching.
    pub fn start(loader: L, timing: Timing) -> Result<Self, Problem> {
        let inputs: Vec<_> = loader.inputs().iter().map(Input::absolute).collect();
        let snapshot = Snapshot::read(&inputs, None).snapshot;
        let now = Timestamp::now();
        let Update { value, skipped, .. } = loader.load(&snapshot, None, now)?;
        let mounts = mounts::never_updating(&inputs);
        skipped.iter().chain(&mounts).chain(&loader.review(&value, now)).for_each(warn);

        let shared = Arc::new(Shared {
            loader,
            inputs,
            timing,
            current: RwLock::new(Current {
                value: Arc::new(value),
                generation: 1,
                since: Instant::now(),
            }),
            generations: watch::Sender::new(1),
            files: Mutex::new(ReadState { accepted: snapshot, pending: None, last_refused: None }),
            history: Mutex::new(LoadHistory {
                loaded_at: now,
                failures: 0,
                refused: None,
                skipped,
                mounts,
            }),
        });
        watcher::register(shared.clone())?;
        Ok(Self(shared))
    }

    pub fn current(&self) -> Current<L::Value> {
        self.0.current()
    }

    pub fn get(&self) -> Arc<L::Value> {
        self.current().value
    }

    pub fn handle(&self) -> Handle {
        self.0.clone()
    }
}

impl<L: Loader> Clone for Live<L> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The value in use.
pub struct Current<T> {
    pub value: Arc<T>,
    pub generation: u64,
    /// When this generation was loaded.
    pub since: Instant,
}

impl<T> Clone for Current<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), ..*self }
    }
}

struct Shared<L: Loader> {
    loader: L,
    inputs: Vec<Input>,
    timing: Timing,
    current: RwLock<Current<L::Value>>,
    generations: watch::Sender<u64>,
    /// This lock is held while the files are read, which may be slow, so it guards nothing that
    /// readers of the value need.
    files: Mutex<ReadState>,
    history: Mutex<LoadHistory>,
}

struct ReadState {
    accepted: Snapshot,
    pending: Option<Pending>,
    /// The bytes that were last refused, so that they are counted and logged only once.
    last_refused: Option<Snapshot>,
}

/// What happened in past loads, for the status.
struct LoadHistory {
    loaded_at: Timestamp,
    failures: u64,
    refused: Option<Problem>,
    skipped: Vec<Problem>,
    mounts: Vec<Problem>,
}

impl<L: Loader> Shared<L> {
    fn current(&self) -> Current<L::Value> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn name(&self) -> String {
        self.inputs.first().map(|input| input.path().display().to_string()).unwrap_or_default()
    }

    fn load(&self, snapshot: &Snapshot) -> Result<Update<L::Value>, Problem> {
        let previous = self.current().value;
        // One thread watches for the whole process, so a user's parser must not take it down.
        catch_unwind(AssertUnwindSafe(|| {
            self.loader.load(snapshot, Some(&previous), Timestamp::now())
        }))
        .unwrap_or_else(|_| {
            Err(Problem::new(
                Code::Unreadable,
                self.name(),
                "made its parser panic",
                "correct the file or the parser",
            ))
        })
    }

    fn accept(&self, files: &mut ReadState, snapshot: Snapshot, update: Update<L::Value>) {
        let Update { value, change, skipped } = update;
        let changed = change != Change::None;
        let described = describe(L::KIND, &L::certificates(&value));
        let before = self.current();
        let generation = before.generation + u64::from(changed);
        let since = if changed { Instant::now() } else { before.since };

        let mut history = lock(&self.history);
        *self.current.write().unwrap_or_else(PoisonError::into_inner) =
            Current { value: Arc::new(value), generation, since };
        let mut reported = ReportOnce::default();
        reported.update(&history.skipped);
        let newly_skipped: Vec<_> = reported.update(&skipped).into_iter().cloned().collect();
        history.failures += u64::from(!newly_skipped.is_empty());
        history.refused = None;
        history.skipped = skipped;
        if changed {
            history.loaded_at = Timestamp::now();
        }
        drop(history);

        *files = ReadState { accepted: snapshot, pending: None, last_refused: None };
        newly_skipped.iter().for_each(warn);
        if changed {
            self.generations.send_replace(generation);
            tracing::info!("loaded {}{described}", printable(&self.name()));
        }
    }

    fn refuse(&self, files: &mut ReadState, snapshot: &Snapshot, problem: &Problem) {
        let problem = problem
            .clone()
            .with_fix(format!("{}; the previous value stays in use until then", problem.fix));
        let is_new = files.last_refused.as_ref() != Some(snapshot);
        if is_new {
            files.last_refused = Some(snapshot.clone());
            warn(&problem);
        }
        let mut history = lock(&self.history);
        history.failures += u64::from(is_new);
        history.refused = Some(problem);
    }

    /// Whether a file was skipped for not being valid yet, so that the same bytes may load later.
    fn has_skipped_not_yet_valid(&self) -> bool {
        lock(&self.history).skipped.iter().any(|problem| problem.code == Code::NotYetValid)
    }
}

impl<L: Loader> FileSet for Shared<L> {
    fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    fn timing(&self) -> Timing {
        self.timing
    }

    fn is_usable(&self) -> bool {
        self.loader.is_usable(&self.current().value, Timestamp::now())
    }

    fn metadata_if_large(&self) -> Option<MetadataDigest> {
        let files = lock(&self.files);
        let is_at_rest = files.pending.is_none() && !self.has_skipped_not_yet_valid();
        (is_at_rest && files.accepted.is_large_and_readable())
            .then(|| Snapshot::metadata(&self.inputs))
    }

    fn check(&self, cause: Cause) -> Option<Duration> {
        let files = &mut *lock(&self.files);
        let SnapshotRead { snapshot, is_stable } =
            Snapshot::read(&self.inputs, Some(&files.accepted));
        if snapshot == files.accepted && !self.has_skipped_not_yet_valid() {
            files.pending = None;
            files.last_refused = None;
            lock(&self.history).refused = None;
            return None;
        }

        let now = Instant::now();
        let pending = Pending::update(files.pending.take(), snapshot, now, self.timing);
        let wait = pending.wait(cause, now, self.timing);
        let settled = is_stable && wait.is_zero();
        if settled || (is_stable && cause == Cause::Finished) {
            match self.load(&pending.snapshot) {
                Ok(update) if settled || update.change != Change::MaybeTruncated => {
                    self.accept(files, pending.snapshot, update);
                    return None;
                }
                // An error counts only once the files have settled. Before that, the likeliest
                // cause is a half-written pair.
                Err(problem) if settled => self.refuse(files, &pending.snapshot, &problem),
                Ok(_) | Err(_) => {}
            }
        }
        files.pending = Some(pending);
        (!settled).then_some(wait)
    }
}

impl<L: Loader> Watched for Shared<L> {
    fn status(&self) -> FileSetStatus {
        let history = lock(&self.history);
        let Current { value, generation, .. } = self.current();
        let now = Timestamp::now();
        let outdated = self.loader.review(&value, now);
        FileSetStatus {
            kind: L::KIND,
            paths: self.inputs.iter().map(|input| input.path().to_owned()).collect(),
            generation,
            loaded_at: history.loaded_at,
            failures: history.failures,
            certificates: L::certificates(&value),
            failing: history.refused.is_some() || !history.skipped.is_empty(),
            usable: self.loader.is_usable(&value, now),
            problems: history
                .refused
                .iter()
                .chain(&outdated)
                .chain(&history.skipped)
                .chain(&history.mounts)
                .cloned()
                .collect(),
        }
    }

    fn reload(&self) -> Result<bool, Problem> {
        let files = &mut *lock(&self.files);
        let snapshot = Snapshot::read(&self.inputs, Some(&files.accepted)).snapshot;
        if snapshot == files.accepted && !self.has_skipped_not_yet_valid() {
            lock(&self.history).refused = None;
            return Ok(false);
        }
        let update =
            self.load(&snapshot).inspect_err(|problem| self.refuse(files, &snapshot, problem))?;
        let changed = update.change != Change::None;
        self.accept(files, snapshot, update);
        Ok(changed)
    }

    fn matches_disk(&self) -> bool {
        let accepted = &lock(&self.files).accepted;
        Snapshot::read(&self.inputs, Some(accepted)).snapshot == *accepted
    }

    fn generations(&self) -> watch::Receiver<u64> {
        self.generations.subscribe()
    }
}

impl<L: Loader> Drop for Shared<L> {
    fn drop(&mut self) {
        watcher::prune();
    }
}

/// The end of the log line for a reload.
fn describe(kind: FileSetKind, certificates: &[Certificate]) -> String {
    match certificates {
        _ if kind == FileSetKind::Trust => {
            format!(": {}", certshift_core::text::count(certificates.len(), "trusted CA"))
        }
        [leaf, ..] => format!(
            ": {leaf}, expires {}",
            duration::relative(leaf.validity().not_after, Timestamp::now())
        ),
        [] => String::new(),
    }
}
