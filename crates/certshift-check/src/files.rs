//! Scanning files and folders: listing them all, and then reading them on several threads.

use std::path::PathBuf;
use std::sync::atomic::Ordering;

use certshift_core::{Code, Problem};

use crate::file_reader::{FileReader, ScanFile};
use crate::inventory::Inventory;
use crate::options::CheckOptions;
use crate::parallel::visit_all;
use crate::progress::ScanProgress;
use crate::walk::FolderWalker;

pub(crate) fn scan(
    options: &CheckOptions,
    password: Option<&str>,
    progress: &ScanProgress,
) -> Inventory {
    let mut walker = FolderWalker::default();
    let files = list(&options.paths, &mut walker, progress);
    let mut inventory = Inventory {
        problems: walker.problems,
        not_checked: walker.not_checked,
        ..Inventory::default()
    };
    let readers = visit_all(
        &files,
        || FileReader::new(options, password),
        |reader, file| {
            reader.read(file);
            progress.read.fetch_add(1, Ordering::Relaxed);
        },
    );
    readers.into_iter().for_each(|reader| inventory.append(reader.into_inventory()));

    // A check that finds nothing is most likely looking in the wrong place.
    if inventory.groups.is_empty() && inventory.crls.is_empty() && inventory.problems.is_empty() {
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
