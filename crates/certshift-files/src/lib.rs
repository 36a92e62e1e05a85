//! Reading files within bounds, and keeping a value current as they change.
//!
//! Only the content of the files decides what is loaded. A file event just brings the next check
//! forward, and a timer checks the files anyway. For a large set, the timer looks at metadata first.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

mod events;
mod handle;
mod identity;
pub mod links;
mod live;
mod loader;
mod log;
mod mounts;
mod read;
mod reread;
mod settle;
mod snapshot;
mod startup;
mod status;
mod trust;
mod watch_targets;
mod watcher;

pub use handle::{Handle, Watched};
pub use identity::IdentityFiles;
pub use live::{Current, Live};
pub use loader::{Change, Loader, Update};
pub use log::warn;
pub use mounts::Mount;
pub use read::{
    ReadError, io_problem, read, read_contents, read_if_present, read_password, try_read,
};
pub use reread::{MetadataDigest, RereadSchedule};
pub use settle::Timing;
pub use snapshot::{File, Input, Snapshot, Source};
pub use startup::when_ready;
pub use status::{FileSetKind, FileSetStatus};
pub use trust::{LoadedTrust, TrustFiles, system_roots};
pub use watcher::{current_read, first_unusable, statuses};

/// Locks a mutex whose data stays valid if another thread panicked while holding it.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
