//! Reading and writing versioned records as files.

use std::path::Path;

use certshift_core::Problem;
use certshift_core::record::{self, Record};

use crate::durable::{self, FileAttributes};

pub fn read<T: Record>(path: &Path) -> Result<Option<T>, Problem> {
    let bytes = certshift_files::read_if_present(path)?;
    bytes
        .map(|bytes| record::decode(path.display(), &bytes, "restore it from a backup"))
        .transpose()
}

/// Writes the record, unless the file holds it already.
pub fn write<T: Record>(path: &Path, content: &T) -> Result<(), Problem> {
    let bytes = record::encode(content);
    if certshift_files::read(path).is_ok_and(|stored| stored == bytes) {
        return Ok(());
    }
    durable::replace(path, &bytes, FileAttributes::PRIVATE)
}
