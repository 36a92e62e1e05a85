//! What `rotate` asks of `run`: a file for each request, which outlasts a crash of either.

use std::fs;
use std::path::{Path, PathBuf};

use certshift_core::rotation::Requests;
use certshift_core::{Problem, issue, text};

use certshift_runtime::record_file;

const PREFIX: &str = "request-";

pub(super) fn submit(state_dir: &Path, requests: &Requests) -> Result<(), Problem> {
    record_file::write(
        &state_dir.join(format!("{PREFIX}{}.json", text::hex(&issue::random::<8>()?))),
        requests,
    )
}

/// The requests that are waiting, and what is wrong with any others.
pub(super) fn read(state_dir: &Path) -> (Vec<(PathBuf, Requests)>, Vec<Problem>) {
    let (mut requests, mut problems) = (Vec::new(), Vec::new());
    let entries = fs::read_dir(state_dir).into_iter().flatten().flatten();
    for path in entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
        .map(|entry| entry.path())
    {
        match record_file::read(&path) {
            Ok(request) => requests.extend(request.map(|request| (path, request))),
            Err(problem) => {
                problems.push(problem.with_fix("delete it, and run certshift rotate again"))
            }
        }
    }
    (requests, problems)
}
