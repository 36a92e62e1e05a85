//! Recognising the superseded files that programs keep beside the ones in use.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, DirEntry};
use std::path::Path;

/// Each `current` link is compared with every entry of its folder.
const MAX_CURRENT_LINKS: usize = 100;

/// Returns the names of the `entries` of `folder` that are history.
pub(crate) fn superseded(folder: &Path, entries: &[DirEntry]) -> HashSet<OsString> {
    let mut names = HashSet::new();
    if links_into_archive(folder) {
        names.insert("archive".into());
    }
    let links = entries.iter().filter(|entry| is_named_current(&entry.path()));
    let targets = links.filter_map(|link| {
        let target = fs::canonicalize(link.path()).ok()?;
        let is_beside = fs::canonicalize(folder).is_ok_and(|it| target.parent() == Some(&it));
        Some(Generation::of(target.file_name()?.to_str()?))
            .filter(|_| is_beside && link.path().is_symlink())
    });
    let current: Vec<_> = targets.take(MAX_CURRENT_LINKS).collect();
    if !current.is_empty() {
        names.extend(entries.iter().map(DirEntry::file_name).filter(|name| {
            let generation = Generation::of(&name.to_string_lossy());
            !current.contains(&generation) && current.iter().any(|it| it.supersedes(&generation))
        }));
    }
    names
}

/// Whether the name has the word `current`, as `kubelet-client-current.pem` does.
pub(crate) fn is_named_current(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.split(['-', '_', '.']).any(|word| word == "current")
}

/// A file name, split into its numbers and the text around them.
#[derive(PartialEq, Eq)]
struct Generation {
    text: Vec<String>,
    numbers: Vec<u128>,
}

impl Generation {
    fn of(name: &str) -> Self {
        let text = name.split(|c: char| c.is_ascii_digit()).filter(|part| !part.is_empty());
        let numbers = name.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
        Self { text: text.map(str::to_owned).collect(), numbers: numbers.collect() }
    }

    fn supersedes(&self, other: &Self) -> bool {
        self.text == other.text
            && self.numbers.len() == other.numbers.len()
            && self.numbers > other.numbers
    }
}

/// Whether `folder` has certbot's layout, in which the files in `live` link into `archive`.
fn links_into_archive(folder: &Path) -> bool {
    let domains = fs::read_dir(folder.join("live")).into_iter().flatten().flatten();
    let files =
        domains.flat_map(|domain| fs::read_dir(domain.path()).into_iter().flatten().flatten());
    files
        .filter_map(|file| fs::read_link(file.path()).ok())
        .any(|target| target.iter().any(|part| part == "archive"))
}
