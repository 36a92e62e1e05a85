//! The names of the files in `run`'s state folder.

use std::path::{Path, PathBuf};

/// The name of each request of `rotate` begins with this.
pub(super) const REQUEST_PREFIX: &str = "request-";

/// The file with the CAs, their keys and the phase.
pub(super) fn state_file(state_dir: &Path) -> PathBuf {
    state_dir.join("state.json")
}

/// The file with the status that `run` last published.
pub(super) fn status_file(state_dir: &Path) -> PathBuf {
    state_dir.join("status.json")
}

/// The file that records the last success of each `on-change` command.
pub(super) fn on_change_file(state_dir: &Path) -> PathBuf {
    state_dir.join("on-change.json")
}
