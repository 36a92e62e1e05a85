//! The process's one inotify instance. Everything here may fail, at the cost of speed alone.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use notify::event::{AccessKind, EventKindMask, ModifyKind, RenameMode};
use notify::{Config, EventKind, RecommendedWatcher, RecursiveMode, Watcher};

const RETRY: Duration = Duration::from_secs(60);

/// What an event says of one folder entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hint {
    Created,
    Written,
    Closed,
    /// Renamed to or from this name, or removed.
    Moved,
    Touched,
}

/// Inode numbers are reused at once, so the time of birth is part of it.
type Identity = (u64, u64, Option<SystemTime>);

pub(crate) struct Events {
    deliver: fn(PathBuf, Hint),
    watcher: Option<RecommendedWatcher>,
    last_attempt: Option<Instant>,
    armed: BTreeMap<PathBuf, Identity>,
    warned: bool,
}

impl Events {
    pub(crate) fn new(deliver: fn(PathBuf, Hint)) -> Self {
        Self { deliver, watcher: None, last_attempt: None, armed: BTreeMap::new(), warned: false }
    }

    /// Watches `folder` as it is now, and says whether that took a new watch.
    pub(crate) fn arm(&mut self, folder: &Path) -> bool {
        let Ok(metadata) = fs::metadata(folder) else { return false };
        let identity = (metadata.dev(), metadata.ino(), metadata.created().ok());
        if self.armed.get(folder) == Some(&identity) {
            return false;
        }
        self.forget(folder);
        match self.watcher().map(|watcher| watcher.watch(folder, RecursiveMode::NonRecursive)) {
            Some(Ok(())) => return self.armed.insert(folder.to_owned(), identity).is_none(),
            Some(Err(error)) if matches!(error.kind, notify::ErrorKind::MaxFilesWatch) => {
                self.warn(&error)
            }
            // A folder that vanished, or one that may be searched but not listed.
            Some(Err(_)) | None => {}
        }
        false
    }

    pub(crate) fn forget(&mut self, folder: &Path) {
        if let (Some(_), Some(watcher)) = (self.armed.remove(folder), &mut self.watcher) {
            // It fails only when the kernel has dropped the watch already.
            let _ = watcher.unwatch(folder);
        }
    }

    pub(crate) fn retain(&mut self, wanted: &BTreeSet<&Path>) {
        let unwanted: Vec<_> = self
            .armed
            .keys()
            .filter(|folder| !wanted.contains(folder.as_path()))
            .cloned()
            .collect();
        unwanted.iter().for_each(|folder| self.forget(folder));
    }

    fn watcher(&mut self) -> Option<&mut RecommendedWatcher> {
        if self.watcher.is_none()
            && self.last_attempt.is_none_or(|attempt| attempt.elapsed() > RETRY)
        {
            self.last_attempt = Some(Instant::now());
            let deliver = self.deliver;
            let handler = move |event: notify::Result<notify::Event>| {
                let Ok(event) = event else { return };
                if let Some(hint) = hint(event.kind) {
                    event.paths.into_iter().for_each(|path| deliver(path, hint));
                }
            };
            // Not the default mask: that includes opens, so each look would cause the next.
            let config = Config::default()
                .with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
            self.watcher =
                RecommendedWatcher::new(handler, config).inspect_err(|error| self.warn(error)).ok();
        }
        self.watcher.as_mut()
    }

    fn warn(&mut self, error: &notify::Error) {
        if !std::mem::replace(&mut self.warned, true) {
            let fix =
                "raise the sysctls fs.inotify.max_user_instances and fs.inotify.max_user_watches";
            tracing::warn!(
                fix,
                "file events are unavailable ({error}), so changes are found by polling"
            );
        }
    }
}

fn hint(kind: EventKind) -> Option<Hint> {
    match kind {
        // Each half of a rename has been delivered on its own.
        EventKind::Modify(ModifyKind::Name(RenameMode::Both)) => None,
        EventKind::Modify(ModifyKind::Name(_)) | EventKind::Remove(_) => Some(Hint::Moved),
        EventKind::Modify(ModifyKind::Data(_)) => Some(Hint::Written),
        EventKind::Access(AccessKind::Close(_)) => Some(Hint::Closed),
        EventKind::Create(_) => Some(Hint::Created),
        EventKind::Access(_) => None,
        EventKind::Modify(_) | EventKind::Any | EventKind::Other => Some(Hint::Touched),
    }
}
