//! Listing the regular files below a folder, each once.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use certshift_core::Problem;
use certshift_files::io_problem;

use crate::file_names::{ExpectedContent, is_json_store};
use crate::history;
use crate::progress::ScanProgress;

/// A file whose name says nothing of its content is read only if it is at most this large.
const MAX_UNKNOWN_FILE_BYTES: u64 = 1024 * 1024;

#[derive(Default)]
pub(crate) struct FolderWalker {
    seen: HashSet<FileId>,
    pub(crate) problems: Vec<Problem>,
    pub(crate) not_checked: Vec<String>,
}

impl FolderWalker {
    /// Records the file or folder, and returns whether it has not been seen before under any name.
    pub(crate) fn is_new(&mut self, metadata: &Metadata) -> bool {
        self.seen.insert(FileId::of(metadata))
    }

    pub(crate) fn files_below(&mut self, root: &Path, progress: &ScanProgress) -> Vec<PathBuf> {
        let excluded = excluded_folders(root);
        let mut files = Vec::new();
        let mut queue = Queue { direct: vec![root.to_owned()], links: Vec::new() };
        while let Some(path) = queue.pop() {
            match fs::metadata(&path) {
                Ok(metadata) if metadata.is_dir() => {
                    if !excluded.contains(&FileId::of(&metadata)) && self.is_new(&metadata) {
                        self.list(&path, &mut queue);
                    }
                }
                Ok(metadata) if metadata.is_file() => {
                    let worth_reading = (1..=MAX_UNKNOWN_FILE_BYTES).contains(&metadata.len())
                        || has_known_name(&path)
                        || is_json_store(&path);
                    if worth_reading && self.is_new(&metadata) {
                        progress.listed.fetch_add(1, Ordering::Relaxed);
                        files.push(path);
                    }
                }
                Err(error) if must_exist(&path) => self.problems.push(io_problem(&path, &error)),
                Ok(_) | Err(_) => {}
            }
        }
        files
    }

    fn list(&mut self, folder: &Path, queue: &mut Queue) {
        let entries = match fs::read_dir(folder) {
            Ok(entries) => entries.flatten(),
            Err(error) => return self.problems.push(io_problem(folder, &error)),
        };
        // Skip names such as `..data`, which are the generations behind the links of a kubelet
        // volume.
        let mut entries: Vec<_> =
            entries.filter(|entry| !entry.file_name().as_bytes().starts_with(b"..")).collect();
        let history = history::superseded(folder, &entries);
        if !history.is_empty() {
            let first = history.iter().min().map(|name| folder.join(name)).unwrap_or_default();
            self.not_checked.push(match history.len() - 1 {
                0 => format!("{}, which is history", first.display()),
                more => format!("{} and {more} more beside it, which are history", first.display()),
            });
        }
        entries.retain(|entry| !history.contains(&entry.file_name()));
        // The queue is popped from its end, so put known names last. A file is then reported under
        // such a name, and not under one of OpenSSL's hash links, such as `5ad8a5d6.0`.
        entries.sort_by_cached_key(|entry| {
            (has_known_name(&entry.path()), std::cmp::Reverse(entry.file_name()))
        });
        for entry in entries {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            if is_link { queue.links.push(entry.path()) } else { queue.direct.push(entry.path()) }
        }
    }
}

/// The paths that are still to be visited.
struct Queue {
    direct: Vec<PathBuf>,
    links: Vec<PathBuf>,
}

impl Queue {
    /// Links come last, so that a file is reported under its own name if the scan reaches that.
    fn pop(&mut self) -> Option<PathBuf> {
        self.direct.pop().or_else(|| self.links.pop())
    }
}

#[derive(PartialEq, Eq, Hash)]
struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

/// The folders that a scan of `root` never enters: those above it, where a link would widen the
/// scan, and `/proc` and `/sys`, which hold no real files.
fn excluded_folders(root: &Path) -> HashSet<FileId> {
    let real_root = fs::canonicalize(root).unwrap_or_default();
    let paths = real_root.ancestors().skip(1).chain(["/proc", "/sys"].map(Path::new));
    paths.filter_map(|path| fs::metadata(path).ok()).map(|found| FileId::of(&found)).collect()
}

fn must_exist(path: &Path) -> bool {
    ExpectedContent::of(path) == ExpectedContent::Certificate
        || (has_known_name(path) && history::is_named_current(path))
}

fn has_known_name(path: &Path) -> bool {
    ExpectedContent::of(path) != ExpectedContent::Anything
}
