//! Detecting mounts through which a file never updates.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use certshift_core::{Code, Problem};

use crate::{Input, snapshot};

/// One line of a `mountinfo` file.
#[derive(Debug, PartialEq, Eq)]
pub struct Mount {
    /// The path within its file system, ending in `//deleted` once that has been replaced.
    pub root: String,
    pub point: PathBuf,
}

impl Mount {
    pub fn parse_all(mountinfo: &[u8]) -> Vec<Self> {
        let parse = |line: &[u8]| {
            let mut fields = line.split(|byte| *byte == b' ').skip(3).map(unescape);
            let root = String::from_utf8_lossy(&fields.next()?).into_owned();
            Some(Self { root, point: OsString::from_vec(fields.next()?).into() })
        };
        mountinfo.split(|byte| *byte == b'\n').filter_map(parse).collect()
    }

    /// Whether this is a subPath mount. Its root is inside one of the kubelet's timestamped
    /// folders, such as `..2026_01_01_00_00_00.123`.
    fn is_sub_path(&self) -> bool {
        self.root.split('/').any(|part| part.starts_with("..20"))
    }
}

pub(crate) fn never_updating(inputs: &[Input]) -> Vec<Problem> {
    let mounts = Mount::parse_all(&fs::read("/proc/self/mountinfo").unwrap_or_default());
    let mut problems = Vec::new();
    for input in inputs {
        let own = examine(input.path(), &mounts);
        if let Some(Ok((listed, names))) =
            (own.is_none() && input.is_folder()).then(|| snapshot::list(input.path()))
        {
            problems.extend(names.iter().filter_map(|name| examine(&listed.join(name), &mounts)));
        }
        problems.extend(own);
    }
    problems.dedup();
    problems
}

fn examine(path: &Path, mounts: &[Mount]) -> Option<Problem> {
    let real = fs::canonicalize(path).ok()?;
    let above = mounts.iter().filter(|mount| real.starts_with(&mount.point));
    let mount = above.max_by_key(|mount| mount.point.as_os_str().len())?;
    let (message, fix) = if mount.is_sub_path() {
        (
            "is a subPath mount, which the kubelet never updates",
            "mount the whole volume, without subPath",
        )
    } else if mount.point == real && real.is_file() {
        (
            "is a single-file bind mount, which never updates when the file is replaced",
            "mount the folder that holds it",
        )
    } else {
        return None;
    };
    Some(Problem::new(Code::NeverUpdates, path.display(), message, fix).warning())
}

/// The kernel writes a space as `\040`, and likewise tabs, newlines and backslashes.
fn unescape(mut field: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        let (byte, rest) = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return bytes,
        };
        bytes.push(byte);
        field = rest;
    }
}
