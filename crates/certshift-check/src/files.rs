//! Scanning files and folders: listing them all, and then reading them on several threads.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use certshift_core::{Code, Problem};

use crate::file_reader::{FileReader, ScanFile};
use crate::inventory::Inventory;
use crate::options::CheckOptions;
use crate::progress::ScanProgress;
use crate::walk::FolderWalker;

const MAX_THREADS: usize = 8;

pub(crate) fn scan(
    options: &CheckOptions,
    password: Option<&str>,
    progress: &ScanProgress,
) -> Inventory {
    let mut walker = FolderWalker::default();
    let files = list(&options.paths, &mut walker, progress);
    let mut inventory = Inventory { groups: Vec::new(), problems: walker.problems };
    inventory.append(read_all(&files, options.key.as_deref(), password, progress));

    // A check that finds nothing is most likely looking in the wrong place.
    if inventory.groups.is_empty() && inventory.problems.is_empty() {
        inventory.problems.extend(options.paths.iter().map(|path| {
            Problem::new(Code::Unreadable, path.display(), "holds no certificate", "check the path")
        }));
    }
    inventory
}

/// Lists each file once. Named files come first, so that one in a named folder counts as named.
fn list(paths: &[PathBuf], walker: &mut FolderWalker, progress: &ScanProgress) -> Vec<ScanFile> {
    let (folders, named_files): (Vec<_>, Vec<_>) = paths.iter().partition(|path| path.is_dir());
    let mut files = Vec::new();
    for path in named_files {
        if path.metadata().ok().is_none_or(|metadata| walker.is_new(&metadata)) {
            progress.listed.fetch_add(1, Ordering::Relaxed);
            files.push(ScanFile { path: path.clone(), is_named: true });
        }
    }
    for folder in folders {
        let paths = walker.files_below(folder, progress);
        files.extend(paths.into_iter().map(|path| ScanFile { path, is_named: false }));
    }
    files
}

fn read_all(
    files: &[ScanFile],
    key: Option<&Path>,
    password: Option<&str>,
    progress: &ScanProgress,
) -> Inventory {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut reader = FileReader::new(key, password);
        while let Some(file) = files.get(next.fetch_add(1, Ordering::Relaxed)) {
            reader.read(file);
            progress.read.fetch_add(1, Ordering::Relaxed);
        }
        reader.into_inventory()
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let thread_count = cores.min(MAX_THREADS).min(files.len());
    std::thread::scope(|scope| {
        // This thread works too, so the scan finishes even if no other thread can be started.
        let threads: Vec<_> = (1..thread_count)
            .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let mut inventory = work();
        for thread in threads {
            inventory
                .append(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        inventory
    })
}
