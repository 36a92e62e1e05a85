//! Stored JSON records, in files, Secrets and annotations. Each format has a version of its own.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Code, Problem};

/// A stored format. To change one, raise its `VERSION`, convert each older version in `upgrade`,
/// and keep a sample of the old version in the tests. A new field that may be absent needs no new
/// version, and so lets an older release still read the record.
pub trait Record: Serialize + DeserializeOwned {
    /// The version that is written.
    const VERSION: u32;

    /// Reads `json`, which has an older `version`. `None` means that no such version exists.
    fn upgrade(_version: u32, _json: &[u8]) -> Option<serde_json::Result<Self>> {
        None
    }
}

/// Reads any version up to `T::VERSION`. `fix` is the advice for a record that is damaged.
pub fn decode<T: Record>(source: impl Display, json: &[u8], fix: &str) -> Result<T, Problem> {
    // The parser's own message may quote a value, and the value may be a key.
    let unreadable = |error: serde_json::Error| {
        damaged(&source, &format!("it does not parse at line {}", error.line()), fix)
    };
    let Header { version } = serde_json::from_slice(json).map_err(unreadable)?;
    let parsed = match version.cmp(&T::VERSION) {
        std::cmp::Ordering::Equal => Some(serde_json::from_slice(json)),
        std::cmp::Ordering::Less => T::upgrade(version, json),
        std::cmp::Ordering::Greater => None,
    };
    let unknown = || {
        let message = format!(
            "has format version {version}, but this certshift reads version {}",
            T::VERSION
        );
        let fix = "run the certshift that wrote it, or a later one";
        Problem::new(Code::DamagedState, &source, message, fix)
    };
    parsed.ok_or_else(unknown)?.map_err(unreadable)
}

/// Whether `json` is a record that only a later release can read.
pub fn is_from_later_release<T: Record>(json: &[u8]) -> bool {
    serde_json::from_slice(json).is_ok_and(|Header { version }| version > T::VERSION)
}

/// Reads an annotation, where a value that cannot be read counts as absent.
pub fn decode_line<T: Record>(text: &str) -> Option<T> {
    decode("", text.as_bytes(), "").ok()
}

/// Encodes a record for a file or a Secret. Records are structs of plain fields, so this cannot
/// fail.
pub fn encode<T: Record>(record: &T) -> Zeroizing<Vec<u8>> {
    // The buffer is sized once, so that growing leaves no stray copy of a key behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(16 * 1024));
    let _ = serde_json::to_writer_pretty(&mut *bytes, &Versioned { version: T::VERSION, record });
    bytes.push(b'\n');
    bytes
}

/// Encodes on one line, for an annotation.
pub fn encode_line<T: Record>(record: &T) -> String {
    serde_json::to_string(&Versioned { version: T::VERSION, record }).unwrap_or_default()
}

pub fn damaged(source: impl Display, detail: &str, fix: &str) -> Problem {
    Problem::new(Code::DamagedState, source, format!("is damaged: {detail}"), fix)
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    record: &'a T,
}

#[derive(Deserialize)]
struct Header {
    version: u32,
}
