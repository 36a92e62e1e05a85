//! Reads a file of `NAME=value` lines, as systemd's `EnvironmentFile` does.

use std::path::Path;

use certshift_core::{Problem, text};

use crate::root::NodeRoot;

/// Returns the variables in the file's order.
pub(super) fn read(root: &NodeRoot, path: &Path) -> Result<Vec<(String, String)>, Problem> {
    let bytes = root.read(path)?;
    let text = text::decode(&bytes);
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
    let joined = lines.collect::<Vec<_>>().join("\n").replace("\\\n", " ");
    let variables = joined.lines().filter_map(|line| line.split_once('='));
    let unquoted = |value: &str| value.trim().trim_matches(['"', '\'']).to_owned();
    Ok(variables.map(|(name, value)| (name.trim().to_owned(), unquoted(value))).collect())
}
