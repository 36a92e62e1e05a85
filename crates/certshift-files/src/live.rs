//! A value that follows its files and always holds the last good one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use certshift_core::text::printable;
use certshift_core::{Certificate, Code, Problem, ReportOnce, duration};
use jiff::Timestamp;
use tokio::sync::watch;

use crate::settle::{Cause, Pending};
use crate::watcher::{self, Look};
use crate::{Input, Snapshot, Status, Timing, lock, mounts};

/// Turns bytes into a value.
pub trait Loader: Send + Sync + 'static {
    type Value: Send + Sync + 'static;
    const KIND: &'static str;

    fn inputs(&self) -> Vec<Input>;

    /// `previous` is `None` at the start.
    fn load(
        &self,
        files: &Snapshot,
        previous: Option<&Self::Value>,
        now: Timestamp,
    ) -> Result<Update<Self::Value>, Problem>;

    /// The certificates in a value, a leaf first.
    fn certificates(_value: &Self::Value) -> Vec<Certificate> {
        Vec::new()
    }

    /// What is wrong with a loaded value by now. An error among these makes it unusable.
    fn review(&self, _value: &Self::Value, _now: Timestamp) -> Vec<Problem> {
        Vec::new()
    }
}

pub struct Update<T> {
    pub value: T,
    pub change: Change,
    /// Files that were passed over without spoiling the rest.
    pub skipped: Vec<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// Other bytes, but the same meaning.
    None,
    Plain,
    /// It looks like a file that was cut short, so it waits for a quiet time.
    Suspect,
}

pub struct Current<T> {
    pub value: Arc<T>,
    pub generation: u64,
    pub since: Instant,
}

impl<T> Clone for Current<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), ..*self }
    }
}

/// What can be done with a live value of any type.
pub trait Watched: Send + Sync {
    fn status(&self) -> Status;
    /// Loads the files now, with no quiet time, and says whether the value changed.
    fn reload(&self) -> Result<bool, Problem>;
    /// Whether the files hold, at this moment, just what was loaded.
    fn is_in_step(&self) -> bool;
    fn generations(&self) -> watch::Receiver<u64>;
}

/// Keeps the watch alive.
pub type Handle = Arc<dyn Watched>;

/// The files are watched until the last clone is dropped.
pub struct Live<L: Loader>(Arc<Shared<L>>);

struct Shared<L: Loader> {
    loader: L,
    inputs: Vec<Input>,
    timing: Timing,
    current: RwLock<Current<L::Value>>,
    generations: watch::Sender<u64>,
    /// Held while reading, which may be slow; so nothing that readers need is in here.
    files: Mutex<Files>,
    report: Mutex<Report>,
}

struct Files {
    accepted: Snapshot,
    pending: Option<Pending>,
    /// What was last counted as a failure.
    counted: Option<Snapshot>,
}

struct Report {
    loaded_at: Timestamp,
    failures: u64,
    refused: Option<Problem>,
    skipped: Vec<Problem>,
    mounts: Vec<Problem>,
}

impl<L: Loader> Live<L> {
    /// Loads the first value, which must be good, and starts watching.
    pub fn start(loader: L, timing: Timing) -> Result<Self, Problem> {
        let inputs: Vec<_> = loader.inputs().iter().map(Input::anchored).collect();
        let (snapshot, _) = Snapshot::read(&inputs, None);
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
            files: Mutex::new(Files { accepted: snapshot, pending: None, counted: None }),
            report: Mutex::new(Report {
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

    fn accept(&self, files: &mut Files, snapshot: Snapshot, update: Update<L::Value>) {
        let Update { value, change, skipped } = update;
        let changed = change != Change::None;
        let described = describe(L::KIND, &L::certificates(&value));
        let before = self.current();
        let generation = before.generation + u64::from(changed);
        let since = if changed { Instant::now() } else { before.since };

        let mut report = lock(&self.report);
        *self.current.write().unwrap_or_else(PoisonError::into_inner) =
            Current { value: Arc::new(value), generation, since };
        let mut reported = ReportOnce::default();
        reported.update(&report.skipped);
        let news: Vec<_> = reported.update(&skipped).into_iter().cloned().collect();
        report.failures += u64::from(!news.is_empty());
        report.refused = None;
        report.skipped = skipped;
        if changed {
            report.loaded_at = Timestamp::now();
        }
        drop(report);

        *files = Files { accepted: snapshot, pending: None, counted: None };
        news.iter().for_each(warn);
        if changed {
            self.generations.send_replace(generation);
            tracing::info!("loaded {}{described}", printable(&self.name()));
        }
    }

    fn refuse(&self, files: &mut Files, snapshot: &Snapshot, problem: &Problem) {
        let problem = problem
            .clone()
            .with_fix(format!("{}; the previous value stays in use until then", problem.fix));
        let is_new = files.counted.as_ref() != Some(snapshot);
        if is_new {
            files.counted = Some(snapshot.clone());
            warn(&problem);
        }
        let mut report = lock(&self.report);
        report.failures += u64::from(is_new);
        report.refused = Some(problem);
    }

    /// Whether the same bytes may load differently later.
    fn awaits_a_date(&self) -> bool {
        lock(&self.report).skipped.iter().any(|problem| problem.code == Code::NotYetValid)
    }
}

impl<L: Loader> Look for Shared<L> {
    fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    fn timing(&self) -> Timing {
        self.timing
    }

    fn look(&self, cause: Cause) -> Option<Duration> {
        let files = &mut *lock(&self.files);
        let (snapshot, stable) = Snapshot::read(&self.inputs, Some(&files.accepted));
        if snapshot == files.accepted && !self.awaits_a_date() {
            (files.pending, files.counted, lock(&self.report).refused) = (None, None, None);
            return None;
        }

        let now = Instant::now();
        let pending = Pending::update(files.pending.take(), snapshot, now, self.timing);
        let wait = pending.wait(cause, now, self.timing);
        let settled = stable && wait.is_zero();
        if settled || (stable && cause == Cause::Finished) {
            match self.load(&pending.snapshot) {
                Ok(update) if settled || update.change != Change::Suspect => {
                    self.accept(files, pending.snapshot, update);
                    return None;
                }
                // Before it settles, a mismatch is most likely a pair that is half written.
                Err(problem) if settled => self.refuse(files, &pending.snapshot, &problem),
                Ok(_) | Err(_) => {}
            }
        }
        files.pending = Some(pending);
        (!settled).then_some(wait)
    }
}

impl<L: Loader> Watched for Shared<L> {
    fn status(&self) -> Status {
        let report = lock(&self.report);
        let Current { value, generation, .. } = self.current();
        let outdated = self.loader.review(&value, Timestamp::now());
        Status {
            kind: L::KIND,
            paths: self.inputs.iter().map(|input| input.path().to_owned()).collect(),
            generation,
            loaded_at: report.loaded_at,
            failures: report.failures,
            certificates: L::certificates(&value),
            failing: report.refused.is_some() || !report.skipped.is_empty(),
            usable: outdated
                .iter()
                .all(|problem| problem.severity != certshift_core::Severity::Error),
            problems: report
                .refused
                .iter()
                .chain(&outdated)
                .chain(&report.skipped)
                .chain(&report.mounts)
                .cloned()
                .collect(),
        }
    }

    fn reload(&self) -> Result<bool, Problem> {
        let files = &mut *lock(&self.files);
        let (snapshot, _) = Snapshot::read(&self.inputs, Some(&files.accepted));
        if snapshot == files.accepted && !self.awaits_a_date() {
            lock(&self.report).refused = None;
            return Ok(false);
        }
        let update =
            self.load(&snapshot).inspect_err(|problem| self.refuse(files, &snapshot, problem))?;
        let changed = update.change != Change::None;
        self.accept(files, snapshot, update);
        Ok(changed)
    }

    fn is_in_step(&self) -> bool {
        let accepted = &lock(&self.files).accepted;
        Snapshot::read(&self.inputs, Some(accepted)).0 == *accepted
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

/// Tries `start` until the files are there and good. Only a wrong call is an error.
pub async fn when_ready<T>(mut start: impl FnMut() -> Result<T, Problem>) -> Result<T, Problem> {
    let mut reported = ReportOnce::default();
    let mut pause = Duration::from_millis(10);
    loop {
        match start() {
            Err(problem) if problem.code != Code::InvalidConfig => {
                for new in reported.update(&[problem]) {
                    tracing::info!("waiting, because {}", new.summary());
                }
            }
            result => return result,
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(500));
    }
}

fn describe(kind: &str, certificates: &[Certificate]) -> String {
    match certificates {
        _ if kind == "trust" => {
            format!(": {}", certshift_core::text::count(certificates.len(), "trusted CA"))
        }
        [leaf, ..] => format!(
            ": {leaf}, expires {}",
            duration::relative(leaf.validity().not_after, Timestamp::now())
        ),
        [] => String::new(),
    }
}

/// Logs a problem in the one shape that all logs use.
pub fn warn(problem: &Problem) {
    tracing::warn!(code = problem.code.as_str(), fix = %printable(&problem.fix), "{}", problem.summary());
}
