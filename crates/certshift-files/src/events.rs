//! The process's one inotify instance. A failure here only delays changes until the next poll.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use notify::event::{AccessKind, EventKindMask, ModifyKind, RenameMode};
use notify::{Config, EventKind, RecommendedWatcher, RecursiveMode, Watcher};

const RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// What happened to one entry of a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileEvent {
    Created,
    Written,
    Closed,
    /// The entry was renamed to or from this name, or removed.
    Moved,
    Touched,
}

/// Identifies a folder. Inode numbers are reused at once, so the creation time is included.
#[derive(PartialEq, Eq)]
struct FolderId {
    device: u64,
    inode: u64,
    created: Option<SystemTime>,
}

pub(crate) struct FolderWatches {
    deliver: fn(PathBuf, FileEvent),
    watcher: Option<RecommendedWatcher>,
    last_attempt: Option<Instant>,
    watched: BTreeMap<PathBuf, FolderId>,
    warned: bool,
}

impl FolderWatches {
    pub(crate) fn new(deliver: fn(PathBuf, FileEvent)) -> Self {
        Self { deliver, watcher: None, last_attempt: None, watched: BTreeMap::new(), warned: false }
    }

    /// Watches the folder that is now at this path, and returns whether a new watch was added.
    pub(crate) fn watch(&mut self, folder: &Path) -> bool {
        let Ok(metadata) = fs::metadata(folder) else { return false };
        let id = FolderId {
            device: metadata.dev(),
            inode: metadata.ino(),
            created: metadata.created().ok(),
        };
        if self.watched.get(folder) == Some(&id) {
            return false;
        }
        self.unwatch(folder);
        match self.watcher().map(|watcher| watcher.watch(folder, RecursiveMode::NonRecursive)) {
            Some(Ok(())) => return self.watched.insert(folder.to_owned(), id).is_none(),
            Some(Err(error)) if matches!(error.kind, notify::ErrorKind::MaxFilesWatch) => {
                self.warn(&error)
            }
            // The folder has vanished, or may be searched but not listed.
            Some(Err(_)) | None => {}
        }
        false
    }

    pub(crate) fn unwatch(&mut self, folder: &Path) {
        if let (Some(_), Some(watcher)) = (self.watched.remove(folder), &mut self.watcher) {
            // This fails only when the kernel has dropped the watch already.
            let _ = watcher.unwatch(folder);
        }
    }

    pub(crate) fn retain(&mut self, wanted: &BTreeSet<&Path>) {
        let unwanted: Vec<_> = self
            .watched
            .keys()
            .filter(|folder| !wanted.contains(folder.as_path()))
            .cloned()
            .collect();
        unwanted.iter().for_each(|folder| self.unwatch(folder));
    }

    fn watcher(&mut self) -> Option<&mut RecommendedWatcher> {
        if self.watcher.is_none()
            && self.last_attempt.is_none_or(|attempt| attempt.elapsed() > RETRY_INTERVAL)
        {
            self.last_attempt = Some(Instant::now());
            let deliver = self.deliver;
            let handler = move |event: notify::Result<notify::Event>| {
                let Ok(event) = event else { return };
                if let Some(file_event) = classify(event.kind) {
                    event.paths.into_iter().for_each(|path| deliver(path, file_event));
                }
            };
            // The default mask includes opens, with which each check would cause the next.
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

fn classify(kind: EventKind) -> Option<FileEvent> {
    match kind {
        // Each half of a rename has been delivered on its own.
        EventKind::Modify(ModifyKind::Name(RenameMode::Both)) => None,
        EventKind::Modify(ModifyKind::Name(_)) | EventKind::Remove(_) => Some(FileEvent::Moved),
        EventKind::Modify(ModifyKind::Data(_)) => Some(FileEvent::Written),
        EventKind::Access(AccessKind::Close(_)) => Some(FileEvent::Closed),
        EventKind::Create(_) => Some(FileEvent::Created),
        EventKind::Access(_) => None,
        EventKind::Modify(_) | EventKind::Any | EventKind::Other => Some(FileEvent::Touched),
    }
}
