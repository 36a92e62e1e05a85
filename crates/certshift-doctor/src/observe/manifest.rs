//! Reads the user's own sample objects from `--dry-run-file`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use certshift_core::{Code, Problem};
use serde_json::Value;

const MAX_FILE_BYTES: u64 = 3 * 1024 * 1024;

/// One object of a manifest. Fields that are absent read as empty.
pub(super) struct ManifestObject {
    pub(super) api_version: String,
    pub(super) kind: String,
    /// The whole object, which may be of any kind.
    pub(super) content: Value,
}

/// Returns the objects of every YAML document in the file. A `List` stands for its items.
pub(super) fn read(path: &Path) -> Result<Vec<ManifestObject>, Problem> {
    let unusable = |why: &str| {
        let fix = "give a YAML or JSON manifest of up to 3 MiB";
        Problem::new(Code::InvalidConfig, path.display(), why, fix)
    };
    let mut text = String::new();
    let length = File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| unusable(&format!("cannot be read: {error}")))?;
    if length as u64 > MAX_FILE_BYTES {
        return Err(unusable("is too large"));
    }
    let documents: Vec<Value> = serde_saphyr::from_multiple(text.trim_start_matches('\u{feff}'))
        .map_err(|error| unusable(&format!("is not YAML: {}", first_line(&error))))?;
    let documents = documents.into_iter().filter(|document| !document.is_null());
    let objects: Vec<_> = documents.flat_map(objects_in).map(ManifestObject::new).collect();
    if objects.is_empty() {
        return Err(unusable("holds no object"));
    }
    Ok(objects)
}

impl ManifestObject {
    fn new(content: Value) -> Self {
        let text = |field| content.get(field).and_then(Value::as_str).unwrap_or_default();
        Self { api_version: text("apiVersion").to_owned(), kind: text("kind").to_owned(), content }
    }
}

fn objects_in(document: Value) -> Vec<Value> {
    match document.get("items") {
        Some(Value::Array(items)) => items.clone(),
        _ => vec![document],
    }
}

/// The rest of the parser's error quotes the lines around the fault, which may be a Secret's.
fn first_line(error: &serde_saphyr::Error) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}
