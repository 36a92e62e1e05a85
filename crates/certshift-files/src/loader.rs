//! The trait that turns the bytes of a set of files into a value.

use certshift_core::{Certificate, Problem};
use jiff::Timestamp;

use crate::{FileSetKind, Input, Snapshot};

/// Parses and validates one kind of file set, such as a certificate with its key.
pub trait Loader: Send + Sync + 'static {
    type Value: Send + Sync + 'static;
    const KIND: FileSetKind;

    fn inputs(&self) -> Vec<Input>;

    /// Builds a value from `files`. `previous` is the value in use, and `None` at start-up.
    fn load(
        &self,
        files: &Snapshot,
        previous: Option<&Self::Value>,
        now: Timestamp,
    ) -> Result<Update<Self::Value>, Problem>;

    /// The certificates in a value. A leaf comes first.
    fn certificates(_value: &Self::Value) -> Vec<Certificate> {
        Vec::new()
    }

    /// False once the value has expired. Every readiness probe asks this, so it must be quick.
    fn is_usable(&self, _value: &Self::Value, _now: Timestamp) -> bool {
        true
    }

    /// Returns what is wrong with a loaded value at `now`.
    fn review(&self, _value: &Self::Value, _now: Timestamp) -> Vec<Problem> {
        Vec::new()
    }
}

/// A newly loaded value.
pub struct Update<T> {
    pub value: T,
    pub change: Change,
    /// The problems of the files that were skipped while the rest was loaded.
    pub skipped: Vec<Problem>,
}

/// How a new value differs from the previous one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// The bytes differ, but their meaning is the same.
    None,
    /// An ordinary change.
    Plain,
    /// The change looks like a truncated file, so it is accepted only after the quiet time.
    MaybeTruncated,
}
