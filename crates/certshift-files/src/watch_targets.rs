//! Finding the folder entries to watch: those whose change could change what a path reads.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::Input;
use crate::links::{self, Resolved};
use crate::snapshot::{DATA_LINK, list};

/// Past this many files in a folder, their link targets are left to the poll.
const MAX_FOLLOWED_FILES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WatchTarget {
    /// The folder's path, with all links resolved.
    pub(crate) folder: PathBuf,
    /// The entry's name. `None` stands for every entry of the folder.
    pub(crate) name: Option<OsString>,
}

impl WatchTarget {
    pub(crate) fn covers(&self, path: &Path) -> bool {
        path.parent() == Some(&self.folder)
            && self.name.as_deref().is_none_or(|name| path.file_name() == Some(name))
    }
}

pub(crate) fn of(inputs: &[Input]) -> BTreeSet<WatchTarget> {
    let mut targets = BTreeSet::new();
    for input in inputs {
        let Some(folder) = follow(input.path(), &mut targets).filter(|_| input.is_folder()) else {
            continue;
        };
        targets.extend(
            follow(&folder.join(DATA_LINK), &mut BTreeSet::new())
                .map(|folder| WatchTarget { folder, name: None }),
        );
        if let Ok((listed, names)) = list(&folder) {
            let links = names
                .iter()
                .take(MAX_FOLLOWED_FILES)
                .map(|name| listed.join(name))
                .filter(|path| path.is_symlink());
            links.for_each(|link| drop(follow(&link, &mut targets)));
        }
        targets.insert(WatchTarget { folder, name: None });
    }
    targets
}

/// Resolves `path`. Adds each link on the way, and then the final entry or the first missing one.
fn follow(path: &Path, targets: &mut BTreeSet<WatchTarget>) -> Option<PathBuf> {
    let Resolved { target, links, first_missing } = links::resolve(Path::new("/"), path);
    links
        .iter()
        .chain(first_missing.as_ref().or(target.as_ref()))
        .for_each(|entry| add_entry(entry, targets));
    target.filter(|_| first_missing.is_none())
}

/// Adds the entry and also its folder, which may be replaced as a whole. Folders further up are
/// left to the poll, since watching them would bring an event for every write in places like
/// `/tmp`.
fn add_entry(entry: &Path, targets: &mut BTreeSet<WatchTarget>) {
    for path in entry.ancestors().take(2) {
        if let (Some(folder), Some(name)) = (path.parent(), path.file_name()) {
            targets.insert(WatchTarget { folder: folder.to_owned(), name: Some(name.to_owned()) });
        }
    }
}
