//! Loading and saving the CAs of `run`.

use std::path::Path;

use certshift_core::Problem;
use certshift_core::record;
use certshift_core::rotation::CaStore;
use certshift_runtime::record_file;

use super::state_dir::{state_file, status_file};

const FIX: &str = "restore it from a backup; or move the whole state folder away, and run will rotate to a new CA";

/// Returns `None` only if `run` has never stored a CA. A state that has gone missing is an error.
pub(super) fn load(state_dir: &Path) -> Result<Option<CaStore>, Problem> {
    let path = state_file(state_dir);
    match certshift_files::read_if_present(&path)? {
        Some(bytes) => CaStore::decode(path.display(), &bytes, FIX).map(Some),
        None if status_file(state_dir).exists() => {
            let detail = "it is missing from a folder that was in use";
            Err(record::damaged(path.display(), detail, FIX))
        }
        None => Ok(None),
    }
}

pub(super) fn save(store: &CaStore, state_dir: &Path) -> Result<(), Problem> {
    record_file::write(&state_file(state_dir), &store.record())
}
