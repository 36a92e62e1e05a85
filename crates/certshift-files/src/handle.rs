//! Access to a live value that does not depend on the value's type.

use std::sync::Arc;

use certshift_core::Problem;
use tokio::sync::watch;

use crate::FileSetStatus;

/// What can be done with a live value of any type.
pub trait Watched: Send + Sync {
    fn status(&self) -> FileSetStatus;
    /// Loads the files now, without waiting for the quiet time, and returns whether the value
    /// changed.
    fn reload(&self) -> Result<bool, Problem>;
    /// Whether the files on disk hold exactly what was loaded.
    fn matches_disk(&self) -> bool;
    /// Subscribes to the generation number, which rises with each change.
    fn generations(&self) -> watch::Receiver<u64>;
}

/// A reference to a live value, which keeps its files watched.
pub type Handle = Arc<dyn Watched>;
