//! The folder entries whose change could change what a path reads.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::Input;
use crate::links::{self, Resolved};
use crate::snapshot::{DATA_LINK, list};

/// Past this many files in a folder, their link targets are left to the poll.
const MAX_FOLLOWED_FILES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hop {
    /// With no links in it.
    pub(crate) folder: PathBuf,
    /// `None` stands for every entry.
    pub(crate) name: Option<OsString>,
}

impl Hop {
    pub(crate) fn covers(&self, path: &Path) -> bool {
        path.parent() == Some(&self.folder)
            && self.name.as_deref().is_none_or(|name| path.file_name() == Some(name))
    }
}

pub(crate) fn of(inputs: &[Input]) -> BTreeSet<Hop> {
    let mut hops = BTreeSet::new();
    for input in inputs {
        let Some(folder) = follow(input.path(), &mut hops).filter(|_| input.is_folder()) else {
            continue;
        };
        hops.extend(
            follow(&folder.join(DATA_LINK), &mut BTreeSet::new())
                .map(|folder| Hop { folder, name: None }),
        );
        if let Ok((listed, names)) = list(&folder) {
            let links = names
                .iter()
                .take(MAX_FOLLOWED_FILES)
                .map(|name| listed.join(name))
                .filter(|path| path.is_symlink());
            links.for_each(|link| drop(follow(&link, &mut hops)));
        }
        hops.insert(Hop { folder, name: None });
    }
    hops
}

/// Resolves `path`, noting each link on the way and the entry at the end, or the first that is missing.
fn follow(path: &Path, hops: &mut BTreeSet<Hop>) -> Option<PathBuf> {
    let Resolved { target, links, first_missing } = links::resolve(Path::new("/"), path);
    links
        .iter()
        .chain(first_missing.as_ref().or(target.as_ref()))
        .for_each(|entry| note(entry, hops));
    target.filter(|_| first_missing.is_none())
}

/// Notes the entry, and its folder too, which may be replaced as a whole. Folders further up are
/// left to the poll, since watching them would mean hearing of every write in the likes of `/tmp`.
fn note(entry: &Path, hops: &mut BTreeSet<Hop>) {
    for path in entry.ancestors().take(2) {
        if let (Some(folder), Some(name)) = (path.parent(), path.file_name()) {
            hops.insert(Hop { folder: folder.to_owned(), name: Some(name.to_owned()) });
        }
    }
}
