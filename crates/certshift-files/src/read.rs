//! Reading one file, with a size limit and without blocking on a pipe or a device.

use std::fs::{self, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use certshift_core::read::{Contents, MAX_FILE_BYTES, too_large};
use certshift_core::{Code, Problem, text};
use rustix::fs::OFlags;
use zeroize::Zeroizing;

/// Reads a regular file of at most 16 MiB.
pub fn read(path: &Path) -> Result<Zeroizing<Vec<u8>>, Problem> {
    read_as(path, path)
}

/// Like [`read`], for a caller whose advice depends on why the file cannot be read.
pub fn try_read(path: &Path) -> Result<Zeroizing<Vec<u8>>, ReadError> {
    try_read_as(path, path)
}

#[derive(Debug)]
pub struct ReadError {
    pub problem: Problem,
    /// `None` if the fault is in the file itself, and not in reaching it.
    pub kind: Option<ErrorKind>,
}

impl From<Problem> for ReadError {
    fn from(problem: Problem) -> Self {
        Self { problem, kind: None }
    }
}

pub fn read_if_present(path: &Path) -> Result<Option<Zeroizing<Vec<u8>>>, Problem> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        _ => read(path).map(Some),
    }
}

pub fn read_contents(path: &Path, password: Option<&str>) -> Result<Contents, Problem> {
    Contents::parse(path.display(), &read(path)?, password)
}

pub fn read_password(path: &Path) -> Result<Zeroizing<String>, Problem> {
    Ok(text::password(&read(path)?))
}

/// Reads `path`, but names it `shown` in problems.
pub(crate) fn read_as(path: &Path, shown: &Path) -> Result<Zeroizing<Vec<u8>>, Problem> {
    try_read_as(path, shown).map_err(|error| error.problem)
}

fn try_read_as(path: &Path, shown: &Path) -> Result<Zeroizing<Vec<u8>>, ReadError> {
    let failed = |error| ReadError { problem: io_problem(shown, &error), kind: Some(error.kind()) };
    // Merely opening a device can act on it, so check the type before opening. Check again
    // afterwards, in case the path was replaced.
    check_regular(&fs::metadata(path).map_err(failed)?, shown)?;
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
    let file = OpenOptions::new().read(true).custom_flags(flags).open(path).map_err(failed)?;
    let size = check_regular(&file.metadata().map_err(failed)?, shown)?;

    // The buffer is sized once, so that growing leaves no stray copy of a key behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(size + 1));
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(failed)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(too_large(shown.display()).into());
    }
    Ok(bytes)
}

fn check_regular(metadata: &Metadata, shown: &Path) -> Result<usize, Problem> {
    if !metadata.is_file() {
        let kind = if metadata.is_dir() { "a folder" } else { "a pipe, socket or device" };
        let message = format!("is {kind}, not a regular file");
        return Err(Problem::new(
            Code::Unreadable,
            shown.display(),
            message,
            "name a regular file",
        ));
    }
    let size = Some(metadata.len())
        .filter(|size| *size <= MAX_FILE_BYTES)
        .and_then(|size| size.try_into().ok());
    size.ok_or_else(|| too_large(shown.display()))
}

pub fn io_problem(path: &Path, error: &io::Error) -> Problem {
    let (message, fix) = match error.kind() {
        ErrorKind::NotFound if path.is_symlink() => (
            "is a link to something that does not exist".to_owned(),
            "restore its target, or correct the link",
        ),
        ErrorKind::NotFound => ("does not exist".to_owned(), "check the path"),
        ErrorKind::PermissionDenied => (
            "cannot be read: permission denied".to_owned(),
            "let this user read it and search the folders above it",
        ),
        _ => (format!("cannot be read: {error}"), "check the path and its file system"),
    };
    Problem::new(Code::Unreadable, path.display(), message, fix)
}
