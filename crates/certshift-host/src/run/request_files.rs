//! The requests that `rotate` makes of `run`. Each is a file, so it outlasts a crash of either.

use std::fs;
use std::path::{Path, PathBuf};

use certshift_core::rotation::Requests;
use certshift_core::{Problem, issue};
use certshift_runtime::record_file;

use super::state_dir::REQUEST_PREFIX;

/// A request that is waiting in the state folder.
pub(super) struct RequestFile {
    pub(super) path: PathBuf,
    pub(super) requests: Requests,
}

pub(super) fn submit(state_dir: &Path, requests: &Requests) -> Result<(), Problem> {
    let name = format!("{REQUEST_PREFIX}{}.json", issue::random_id::<8>()?);
    record_file::write(&state_dir.join(name), requests)
}

/// Returns the waiting requests, and a problem for each request file that cannot be read.
pub(super) fn read_all(state_dir: &Path) -> (Vec<RequestFile>, Vec<Problem>) {
    let paths = fs::read_dir(state_dir)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(REQUEST_PREFIX))
        .map(|entry| entry.path());

    let (mut files, mut problems) = (Vec::new(), Vec::new());
    for path in paths {
        match record_file::read(&path) {
            Ok(Some(requests)) => files.push(RequestFile { path, requests }),
            Ok(None) => {}
            Err(problem) => {
                problems.push(problem.with_fix("delete it, and run certshift rotate again"));
            }
        }
    }
    (files, problems)
}
