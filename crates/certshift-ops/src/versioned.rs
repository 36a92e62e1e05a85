//! Stored JSON records. Each carries the version of its format.

use std::fmt::Display;
use std::path::Path;

use certshift_core::{Code, Problem};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::durable::{self, Access};

const VERSION: u32 = 1;
const RESTORE: &str = "restore it from a backup";

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    content: &'a T,
}

#[derive(Deserialize)]
struct Header {
    version: u32,
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Problem> {
    let bytes = certshift_files::read_if_present(path)?;
    bytes.map(|bytes| decode(path.display(), &bytes, RESTORE)).transpose()
}

/// `fix` is for bytes that are damaged.
pub fn decode<T: DeserializeOwned>(
    source: impl Display,
    bytes: &[u8],
    fix: &str,
) -> Result<T, Problem> {
    // The parser's own message may quote a value, and the value may be a key.
    let unreadable = |error: serde_json::Error| {
        damaged(&source, &format!("it does not parse at line {}", error.line())).with_fix(fix)
    };
    let Header { version } = serde_json::from_slice(bytes).map_err(unreadable)?;
    if version != VERSION {
        let message =
            format!("has format version {version}, but this certshift reads version {VERSION}");
        let fix = "run the certshift that wrote it, or a later one";
        return Err(Problem::new(Code::DamagedState, source, message, fix));
    }
    serde_json::from_slice(bytes).map_err(unreadable)
}

/// Writes only if the file does not hold this already.
pub fn write<T: Serialize>(path: &Path, content: &T) -> Result<(), Problem> {
    let bytes = encode(content);
    if certshift_files::read(path).is_ok_and(|stored| stored == bytes) {
        return Ok(());
    }
    durable::replace(path, &bytes, Access::PRIVATE)
}

/// `content` is a struct of plain fields, for which this cannot fail.
pub fn encode<T: Serialize>(content: &T) -> Zeroizing<Vec<u8>> {
    // Sized once, so that growing leaves no stray copy of a key behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(16 * 1024));
    let _ = serde_json::to_writer_pretty(&mut *bytes, &Versioned { version: VERSION, content });
    bytes.push(b'\n');
    bytes
}

/// The same on one line, for an annotation.
pub fn encode_line<T: Serialize>(content: &T) -> String {
    serde_json::to_string(&Versioned { version: VERSION, content }).unwrap_or_default()
}

pub fn damaged(source: impl Display, detail: &str) -> Problem {
    Problem::new(Code::DamagedState, source, format!("is damaged: {detail}"), RESTORE)
}
