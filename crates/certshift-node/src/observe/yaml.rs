//! Reads a YAML file as the kubelet does: only the first document, and the last of two equal keys.

use std::path::Path;

use certshift_core::{Code, Problem, text};
use serde::de::DeserializeOwned;

use crate::root::NodeRoot;

/// `expected` says what the file should hold, for the error message.
pub(super) fn read<T: DeserializeOwned>(
    root: &NodeRoot,
    path: &Path,
    expected: &str,
) -> Result<T, Problem> {
    let document = first_document(&text::decode(&root.read(path)?));
    // The parser's own message may quote a line, and the line may be a secret.
    let unparsable = |line: Option<u64>| {
        let place = line.map(|line| format!(" at line {line}")).unwrap_or_default();
        Problem::new(
            Code::Unreadable,
            root.display(path),
            format!("does not parse as {expected}{place}"),
            "correct it, or restore it",
        )
    };
    let options =
        serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
    let value: serde_json::Value = serde_saphyr::from_str_with_options(&document, options)
        .map_err(|error| unparsable(error.location().map(|at| at.line())))?;
    serde_json::from_value(value).map_err(|_| unparsable(None))
}

fn first_document(text: &str) -> String {
    let is_separator = |line: &str| line.starts_with("---");
    let is_preamble =
        |line: &str| line.trim().is_empty() || line.starts_with(['#', '%']) || is_separator(line);
    let lines = text.split_inclusive('\n');
    let preamble = lines.clone().take_while(|line| is_preamble(line));
    let body = lines.skip_while(|line| is_preamble(line)).take_while(|line| !is_separator(line));
    preamble.chain(body).collect()
}
