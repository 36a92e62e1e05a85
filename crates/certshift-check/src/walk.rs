//! Listing the regular files below a folder, each once.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use certshift_core::Problem;
use certshift_files::io_problem;

use super::Progress;
use super::file_names::{Expect, expect};

/// A file whose name says nothing is looked into only up to this size.
const MAX_UNNAMED_BYTES: u64 = 1024 * 1024;

#[derive(Default)]
pub(super) struct Walk {
    seen: HashSet<(u64, u64)>,
    pub(super) problems: Vec<Problem>,
}

impl Walk {
    /// Whether this is the first sight of the file or folder, under any name.
    pub(super) fn is_new(&mut self, metadata: &Metadata) -> bool {
        self.seen.insert((metadata.dev(), metadata.ino()))
    }

    pub(super) fn files_below(&mut self, root: &Path, progress: &Progress) -> Vec<PathBuf> {
        // A link back up would widen the scan, and the kernel's own trees are not files.
        let real_root = fs::canonicalize(root).unwrap_or_default();
        let barred = real_root.ancestors().skip(1).chain(["/proc", "/sys"].map(Path::new));
        let barred: HashSet<_> = barred
            .filter_map(|path| fs::metadata(path).ok())
            .map(|found| (found.dev(), found.ino()))
            .collect();

        let (mut files, mut direct, mut links) = (Vec::new(), vec![root.to_owned()], Vec::new());
        // Links come last, so that a file is known by its own name where the scan reaches that.
        while let Some(path) = direct.pop().or_else(|| links.pop()) {
            match fs::metadata(&path) {
                Ok(metadata) if metadata.is_dir() => {
                    if !barred.contains(&(metadata.dev(), metadata.ino())) && self.is_new(&metadata)
                    {
                        self.list(&path, &mut direct, &mut links);
                    }
                }
                Ok(metadata) if metadata.is_file() => {
                    let worth_reading = (1..=MAX_UNNAMED_BYTES).contains(&metadata.len())
                        || expect(&path) > Expect::Nothing;
                    if worth_reading && self.is_new(&metadata) {
                        progress.listed.fetch_add(1, Ordering::Relaxed);
                        files.push(path);
                    }
                }
                Err(error) if expect(&path) == Expect::Certificate => {
                    self.problems.push(io_problem(&path, &error))
                }
                Ok(_) | Err(_) => {}
            }
        }
        files
    }

    fn list(&mut self, folder: &Path, direct: &mut Vec<PathBuf>, links: &mut Vec<PathBuf>) {
        let entries = match fs::read_dir(folder) {
            Ok(entries) => entries.flatten(),
            Err(error) => return self.problems.push(io_problem(folder, &error)),
        };
        // Names such as `..data` are the generations behind a volume's visible links.
        let mut entries: Vec<_> =
            entries.filter(|entry| !entry.file_name().as_bytes().starts_with(b"..")).collect();
        // certbot's `archive` is the same: the history behind the links in `live`.
        if links_into_archive(folder) {
            entries.retain(|entry| entry.file_name() != "archive");
        }
        // They are taken from the end. OpenSSL's hash links, such as `5ad8a5d6.0`, say least.
        entries.sort_by_cached_key(|entry| {
            (expect(&entry.path()) > Expect::Nothing, std::cmp::Reverse(entry.file_name()))
        });
        for entry in entries {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            if is_link { links.push(entry.path()) } else { direct.push(entry.path()) }
        }
    }
}

fn links_into_archive(folder: &Path) -> bool {
    let sites = fs::read_dir(folder.join("live")).into_iter().flatten().flatten();
    let files = sites.flat_map(|site| fs::read_dir(site.path()).into_iter().flatten().flatten());
    files
        .filter_map(|file| fs::read_link(file.path()).ok())
        .any(|target| target.iter().any(|part| part == "archive"))
}
