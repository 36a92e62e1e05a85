//! Reading files within bounds, and keeping a value current as they change.
//!
//! Content is the truth. File events only bring the next look forward, and a timer looks anyway.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

mod events;
mod hops;
mod identity;
pub mod links;
mod live;
mod mounts;
mod read;
mod settle;
mod snapshot;
mod status;
mod trust;
mod watcher;

pub use identity::IdentityFiles;
pub use live::{Change, Current, Handle, Live, Loader, Update, Watched, warn, when_ready};
pub use mounts::Mount;
pub use read::{
    ReadError, io_problem, read, read_contents, read_if_present, read_password, try_read,
};
pub use settle::Timing;
pub use snapshot::{File, Input, Snapshot, Source};
pub use status::Status;
pub use trust::{LoadedTrust, TrustFiles, system_roots};
pub use watcher::statuses;

/// Locks a mutex whose data stays valid if another thread panicked while holding it.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
