//! What a process has loaded from each set of files.

use std::path::PathBuf;

use certshift_core::{Certificate, Problem};
use jiff::Timestamp;

#[derive(Clone, Debug)]
pub struct FileSetStatus {
    pub kind: FileSetKind,
    pub paths: Vec<PathBuf>,
    /// The generation is 1 for the first value, and rises by one with each reload.
    pub generation: u64,
    pub loaded_at: Timestamp,
    /// How many distinct contents were refused, in whole or in part.
    pub failures: u64,
    pub certificates: Vec<Certificate>,
    /// Whether something that is on disk now was refused.
    pub failing: bool,
    /// False once the loaded value has expired.
    pub usable: bool,
    pub problems: Vec<Problem>,
}

impl FileSetStatus {
    /// The first path, which stands for the set in logs and metrics.
    pub fn name(&self) -> String {
        self.paths.first().map(|path| path.display().to_string()).unwrap_or_default()
    }
}

/// What a watched set of files is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSetKind {
    /// A certificate chain and its key.
    Identity,
    /// Trusted CAs and revocation lists.
    Trust,
    Secret,
    /// All the files of the program that `certshift watch` reloads.
    ProgramFiles,
}

impl FileSetKind {
    /// The value of `kind` in `/status` and in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Trust => "trust",
            Self::Secret => "secret",
            Self::ProgramFiles => "files",
        }
    }
}
