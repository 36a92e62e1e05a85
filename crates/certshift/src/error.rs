//! The crate's error type.

use std::fmt;

use certshift_core::{Code, Problem};

/// What is wrong, where, and how to fix it. It never holds a key or a secret value.
///
/// It prints as:
///
/// ```text
/// /certs/tls.key does not belong to /certs/tls.crt (CN=web, serial 6e78…768f)
///   fix: write the matching key
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Problem>);

impl Error {
    /// A stable name for the kind of problem, such as `key-mismatch`, `expired` or `unreadable`.
    pub fn code(&self) -> &'static str {
        self.0.code.as_str()
    }

    /// The file, folder, address or setting concerned.
    pub fn location(&self) -> &str {
        &self.0.source
    }

    /// What is wrong, as the rest of a sentence that begins with the location.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// How to fix the problem.
    pub fn fix(&self) -> &str {
        &self.0.fix
    }

    pub(crate) fn new(problem: Problem) -> Self {
        Self(Box::new(problem))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The same as `Display`, because this is what `main` and `unwrap` show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Error {}

/// This conversion is for certshift's own commands. `Problem` is not part of this crate's API.
#[doc(hidden)]
impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        *error.0
    }
}

pub(crate) fn invalid(
    setting: impl fmt::Display,
    message: impl fmt::Display,
    fix: &str,
) -> Problem {
    Problem::new(Code::InvalidConfig, setting, message, fix)
}
