//! What a process has loaded.

use std::path::PathBuf;

use certshift_core::{Certificate, Problem};
use jiff::Timestamp;

#[derive(Clone, Debug)]
pub struct Status {
    /// `identity`, `trust`, `secret` or `files`.
    pub kind: &'static str,
    pub paths: Vec<PathBuf>,
    /// 1 for the first value, and one more for each reload.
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

impl Status {
    /// The first path, which stands for the set in logs and metrics.
    pub fn name(&self) -> String {
        self.paths.first().map(|path| path.display().to_string()).unwrap_or_default()
    }
}
