//! An exclusive lock on a folder, between processes.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use certshift_core::Problem;
use certshift_files::io_problem;

/// Holds the lock until it is dropped. The kernel releases it however the process ends, and taking
/// it writes nothing.
#[derive(Debug)]
pub struct FolderLock {
    _folder: File,
}

impl FolderLock {
    /// Returns `None` if another process holds the lock.
    pub fn acquire(folder: &Path) -> Result<Option<Self>, Problem> {
        let file = File::open(folder).map_err(|error| io_problem(folder, &error))?;
        // Retry, because `is_held` takes the lock for an instant and must not look like a second
        // holder.
        for _ in 0..25 {
            match file.try_lock() {
                Ok(()) => return Ok(Some(Self { _folder: file })),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(error)) => return Err(io_problem(folder, &error)),
            }
        }
        Ok(None)
    }

    pub fn is_held(folder: &Path) -> bool {
        File::open(folder)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}
