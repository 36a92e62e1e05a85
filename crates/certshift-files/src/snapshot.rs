//! The bytes of a set of files at one moment.

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use certshift_core::{Code, Problem};
use zeroize::Zeroizing;

use crate::MetadataDigest;
use crate::read::{io_problem, read_as};

const MAX_FOLDER_FILES: usize = 10_000;
const MAX_FOLDER_BYTES: usize = 64 * 1024 * 1024;
/// A set with more files or bytes than this is too costly to read at each poll.
const SMALL_SET_FILES: usize = 256;
const SMALL_SET_BYTES: usize = 1024 * 1024;
/// The link that the kubelet swaps to change all of a volume's files at once.
pub(crate) const DATA_LINK: &str = "..data";

/// A path to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    File(PathBuf),
    Folder(PathBuf),
    /// A file or a folder, whichever the path is at each read.
    FileOrFolder(PathBuf),
}

impl Input {
    pub fn path(&self) -> &Path {
        let (Self::File(path) | Self::Folder(path) | Self::FileOrFolder(path)) = self;
        path
    }

    pub(crate) fn is_folder(&self) -> bool {
        matches!(self, Self::Folder(_))
            || (matches!(self, Self::FileOrFolder(_)) && self.path().is_dir())
    }

    /// The same input, unaffected by a later change of working directory.
    pub(crate) fn absolute(&self) -> Self {
        let path = std::path::absolute(self.path()).unwrap_or_else(|_| self.path().to_owned());
        match self {
            Self::File(_) => Self::File(path),
            Self::Folder(_) => Self::Folder(path),
            Self::FileOrFolder(_) => Self::FileOrFolder(path),
        }
    }
}

/// What was read for each input, in the order of the inputs.
#[derive(Clone, PartialEq, Eq)]
pub struct Snapshot {
    pub sources: Vec<Source>,
}

/// The result of [`Snapshot::read`].
pub(crate) struct SnapshotRead {
    pub(crate) snapshot: Snapshot,
    /// False if the files kept changing, so that no two passes agreed.
    pub(crate) is_stable: bool,
}

/// What was read for one input.
#[derive(Clone, PartialEq, Eq)]
pub enum Source {
    /// A file, or a folder that cannot be listed. The latter has the reason in place of its bytes.
    File(File),
    Folder {
        files: Vec<File>,
        /// Whether the files only ever change together, as in a volume of the kubelet.
        atomic: bool,
    },
}

#[derive(Clone, PartialEq, Eq)]
pub struct File {
    pub path: PathBuf,
    pub bytes: Result<Zeroizing<Vec<u8>>, Problem>,
}

impl Snapshot {
    /// Reads until two passes agree, so that a snapshot never mixes files from before and after a
    /// swap. One pass is enough if it agrees with `known`.
    pub(crate) fn read(inputs: &[Input], known: Option<&Self>) -> SnapshotRead {
        let pass = || Self { sources: inputs.iter().map(Source::read).collect() };
        let mut last = pass();
        if known == Some(&last) {
            return SnapshotRead { snapshot: last, is_stable: true };
        }
        for _ in 0..5 {
            let next = pass();
            if next == last {
                return SnapshotRead { snapshot: last, is_stable: true };
            }
            last = next;
        }
        SnapshotRead { snapshot: last, is_stable: false }
    }

    /// Whether a poll should look at the metadata first. A file that could not be read is tried
    /// again each time, since the cause may pass without a trace there.
    pub(crate) fn is_large_and_readable(&self) -> bool {
        let files = || self.sources.iter().flat_map(Source::files);
        let bytes: Option<usize> = files().map(|file| Some(file.bytes.as_ref().ok()?.len())).sum();
        bytes.is_some_and(|bytes| bytes > SMALL_SET_BYTES || files().count() > SMALL_SET_FILES)
    }

    /// The metadata of everything that a read of `inputs` depends on.
    pub(crate) fn metadata(inputs: &[Input]) -> MetadataDigest {
        let mut metadata = MetadataDigest::default();
        for input in inputs {
            metadata.add(input.path());
            if input.is_folder() {
                // A folder may also hold files that are not loaded, such as backups.
                metadata.add_entries(&folder_to_list(input.path()), 4 * MAX_FOLDER_FILES);
            }
        }
        metadata
    }

    /// The files of the input at `index`.
    pub fn files(&self, index: usize) -> &[File] {
        self.sources.get(index).map_or(&[], Source::files)
    }
}

impl Source {
    pub fn read(input: &Input) -> Self {
        let path = input.path();
        let file = |bytes| Self::File(File { path: path.to_owned(), bytes });
        if input.is_folder() {
            read_folder(path).unwrap_or_else(|problem| file(Err(problem)))
        } else {
            file(read_as(path, path))
        }
    }

    pub fn files(&self) -> &[File] {
        match self {
            Self::File(file) => std::slice::from_ref(file),
            Self::Folder { files, .. } => files,
        }
    }
}

impl File {
    pub fn bytes(&self) -> Result<&[u8], Problem> {
        self.bytes.as_ref().map(|bytes| bytes.as_slice()).map_err(Clone::clone)
    }
}

fn read_folder(folder: &Path) -> Result<Source, Problem> {
    let (listed, names) = list(folder)?;
    let mut files = Vec::with_capacity(names.len());
    let mut total = 0;
    for name in names {
        let path = folder.join(&name);
        let bytes = read_as(&listed.join(&name), &path);
        total += bytes.as_ref().map_or(0, |bytes| bytes.len());
        if total > MAX_FOLDER_BYTES {
            return Err(over_limit(folder, &format!("{} MiB", MAX_FOLDER_BYTES >> 20)));
        }
        files.push(File { path, bytes });
    }
    Ok(Source::Folder { files, atomic: listed != folder })
}

/// Returns the folder to read from, and the names of the files to load from it.
pub(crate) fn list(folder: &Path) -> Result<(PathBuf, Vec<OsString>), Problem> {
    let listed = folder_to_list(folder);
    let failed = |error| io_problem(folder, &error);

    let mut names = Vec::new();
    for entry in fs::read_dir(&listed).map_err(failed)? {
        let name = entry.map_err(failed)?.file_name();
        // A Secret's key may begin with a dot. In other folders, such names are the temporary files
        // of editors and writers.
        let is_scratch = listed == folder
            && (name.as_bytes().starts_with(b".") || name.as_bytes().ends_with(b"~"));
        // A dangling link, such as the hash link of a removed CA, is ignored.
        let is_file = fs::metadata(listed.join(&name))
            .map_or_else(|error| error.kind() != ErrorKind::NotFound, |found| found.is_file());
        if !is_scratch && is_file {
            names.push(name);
        }
        if names.len() > MAX_FOLDER_FILES {
            return Err(over_limit(folder, &format!("{MAX_FOLDER_FILES} files")));
        }
    }
    names.sort();
    Ok((listed, names))
}

/// The kubelet adds and removes the visible links only after its swap, so they may lag.
fn folder_to_list(folder: &Path) -> PathBuf {
    let data = folder.join(DATA_LINK);
    if data.is_dir() { data } else { folder.to_owned() }
}

fn over_limit(folder: &Path, limit: &str) -> Problem {
    let message = format!("holds more than the limit of {limit}");
    Problem::new(
        Code::Unreadable,
        folder.display(),
        message,
        "name a folder that has only the files to load",
    )
}
