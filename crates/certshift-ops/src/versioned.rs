//! Stored JSON files. Each carries the version of its format.

use std::path::Path;

use certshift_core::{Code, Problem};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::durable::{self, Access};

const VERSION: u32 = 1;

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
    certshift_files::read_if_present(path)?.map(|bytes| decode(path, &bytes)).transpose()
}

fn decode<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T, Problem> {
    // The parser's own message may quote a value, and the value may be a key.
    let unreadable = |error: serde_json::Error| {
        damaged(path, &format!("it does not parse at line {}", error.line()))
    };
    let Header { version } = serde_json::from_slice(bytes).map_err(unreadable)?;
    if version != VERSION {
        let message =
            format!("has format version {version}, but this certshift reads version {VERSION}");
        return Err(Problem::new(
            Code::DamagedState,
            path.display(),
            message,
            "run the certshift that wrote it, or a later one",
        ));
    }
    serde_json::from_slice(bytes).map_err(unreadable)
}

/// Writes only if the file does not hold this already.
pub fn write<T: Serialize>(path: &Path, content: &T) -> Result<(), Problem> {
    // Sized once, so that growing leaves no stray copy of a key behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(16 * 1024));
    serde_json::to_writer_pretty(&mut *bytes, &Versioned { version: VERSION, content })
        .map_err(|error| durable::failed(path, &error.into()))?;
    bytes.push(b'\n');
    if certshift_files::read(path).is_ok_and(|stored| stored == bytes) {
        return Ok(());
    }
    durable::replace(path, &bytes, Access::PRIVATE)
}

pub fn damaged(path: &Path, detail: &str) -> Problem {
    Problem::new(
        Code::DamagedState,
        path.display(),
        format!("is damaged: {detail}"),
        "restore it from a backup",
    )
}
