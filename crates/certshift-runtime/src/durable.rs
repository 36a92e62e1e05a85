//! Writes that are atomic, and on disk when they return. The caller must hold a lock on the folder.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use certshift_core::{Code, Problem};

/// The mode and owner of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileAttributes {
    pub mode: u32,
    /// The user and group ids. `None` leaves them to the system.
    pub owner: Option<(u32, u32)>,
}

impl FileAttributes {
    pub const PRIVATE: Self = Self { mode: 0o600, owner: None };
    pub const PUBLIC: Self = Self { mode: 0o644, owner: None };

    pub fn of(metadata: &Metadata) -> Self {
        Self { mode: metadata.mode() & 0o7777, owner: Some((metadata.uid(), metadata.gid())) }
    }
}

/// Replaces the file at `path` with one rename. An existing file's ACL and SELinux label are kept.
pub fn replace(path: &Path, bytes: &[u8], attributes: FileAttributes) -> Result<(), Problem> {
    replace_like(path, bytes, attributes, path)
}

/// Like [`replace`], but takes the ACL and the SELinux label from the file at `model`.
pub fn replace_like(
    path: &Path,
    bytes: &[u8],
    attributes: FileAttributes,
    model: &Path,
) -> Result<(), Problem> {
    rename_into_place(path, |temporary| write_new(temporary, bytes, attributes, Some(model)))
}

/// Removes the file at `path`, if there is one.
pub fn remove(path: &Path) -> Result<(), Problem> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(failed(path, &error)),
        _ => sync_folder(parent(path)),
    }
}

/// Points the link at `path` to `target` by one rename.
pub fn replace_link(path: &Path, target: &Path) -> Result<(), Problem> {
    rename_into_place(path, |temporary| std::os::unix::fs::symlink(target, temporary))
}

/// Writes a file that nobody reads yet. Its folder still has to be synced.
pub fn create(path: &Path, bytes: &[u8], attributes: FileAttributes) -> Result<(), Problem> {
    write_new(path, bytes, attributes, None).map_err(|error| failed(path, &error))
}

/// Creates the folder with exactly `mode`, and its parents, unless it exists.
pub fn create_folder(path: &Path, mode: u32) -> Result<(), Problem> {
    if path.is_dir() {
        return Ok(());
    }
    create_folder(parent(path), 0o755)?;
    let made = DirBuilder::new()
        .mode(mode)
        .create(path)
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)));
    made.map_err(|error| failed(path, &error))?;
    sync_folder(parent(path))
}

pub fn sync_folder(path: &Path) -> Result<(), Problem> {
    File::open(path).and_then(|folder| folder.sync_all()).map_err(|error| failed(path, &error))
}

pub fn failed(path: &Path, error: &io::Error) -> Problem {
    let (cause, fix) = match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            ("the disk is full".to_owned(), "free some space")
        }
        ErrorKind::ReadOnlyFilesystem => {
            ("the file system is read-only".to_owned(), "remount it for writing")
        }
        ErrorKind::PermissionDenied => {
            ("permission denied".to_owned(), "run as a user who may write there")
        }
        ErrorKind::AlreadyExists | ErrorKind::NotADirectory => {
            ("a file is in the way".to_owned(), "choose another path")
        }
        _ => (error.to_string(), "check the path and its file system"),
    };
    Problem::new(Code::CannotWrite, path.display(), format!("cannot be written: {cause}"), fix)
}

fn rename_into_place(
    path: &Path,
    make: impl FnOnce(&Path) -> io::Result<()>,
) -> Result<(), Problem> {
    let temporary = temporary_path(path);
    // A temporary file may be left from a run that was killed.
    let _ = fs::remove_file(&temporary);
    make(&temporary).and_then(|()| fs::rename(&temporary, path)).map_err(|error| {
        let _ = fs::remove_file(&temporary);
        failed(path, &error)
    })?;
    sync_folder(parent(path))
}

/// The name begins with a dot, so the kubelet and certshift's own readers ignore the file.
fn temporary_path(path: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.extend([path.file_name().unwrap_or_default(), ".certshift-new".as_ref()]);
    path.with_file_name(name)
}

fn write_new(
    path: &Path,
    bytes: &[u8],
    attributes: FileAttributes,
    replaced: Option<&Path>,
) -> io::Result<()> {
    // The file is private from its first byte, whatever its final mode is.
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(bytes)?;
    if let Some((user, group)) = attributes.owner {
        fchown(&file, Some(user), Some(group))?;
    }
    // The ACL must be copied. With an ACL, the mode's group bits are its mask, so without it they
    // would open the file to the group.
    for (name, is_required) in [("system.posix_acl_access", true), ("security.selinux", false)] {
        let mut value = vec![0; 64 * 1024];
        if let Some(Ok(length)) =
            replaced.map(|replaced| rustix::fs::getxattr(replaced, name, value.as_mut_slice()))
        {
            value.truncate(length);
            rustix::fs::fsetxattr(&file, name, &value, rustix::fs::XattrFlags::empty())
                .or_else(|error| if is_required { Err(error) } else { Ok(()) })?;
        }
    }
    file.set_permissions(Permissions::from_mode(attributes.mode))?;
    file.sync_all()
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
