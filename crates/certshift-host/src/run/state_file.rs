//! The file in which `run` keeps its CAs.

use std::path::{Path, PathBuf};

use certshift_core::Problem;
use certshift_core::record;
use certshift_core::rotation::CaStore;
use certshift_runtime::record_file;

use super::report;

const FIX: &str = "restore it from a backup; or move the whole state folder away, and run will rotate to a new CA";

pub(super) fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("state.json")
}

/// `None` only where `run` has never stored a CA.
pub(super) fn load(state_dir: &Path) -> Result<Option<CaStore>, Problem> {
    let path = path(state_dir);
    match certshift_files::read_if_present(&path)? {
        Some(bytes) => CaStore::decode(path.display(), &bytes, FIX).map(Some),
        None if report::path(state_dir).exists() => {
            let detail = "it is missing from a folder that was in use";
            Err(record::damaged(path.display(), detail, FIX))
        }
        None => Ok(None),
    }
}

pub(super) fn save(store: &CaStore, state_dir: &Path) -> Result<(), Problem> {
    record_file::write(&path(state_dir), &store.record())
}
