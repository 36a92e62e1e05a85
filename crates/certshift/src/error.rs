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
    /// The kind of problem, for code that acts on it.
    ///
    /// ```
    /// use certshift::{ErrorKind, Secret};
    ///
    /// let error = Secret::text("/no/such/file").watch().unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::Unreadable);
    /// ```
    pub fn kind(&self) -> ErrorKind {
        match self.0.code {
            Code::InvalidConfig => ErrorKind::InvalidConfig,
            Code::Unreadable => ErrorKind::Unreadable,
            Code::KeyMismatch => ErrorKind::KeyMismatch,
            Code::Expired => ErrorKind::Expired,
            Code::NotYetValid => ErrorKind::NotYetValid,
            Code::ChainIncomplete => ErrorKind::ChainIncomplete,
            Code::ChainInvalid => ErrorKind::ChainInvalid,
            Code::Nonconforming => ErrorKind::Nonconforming,
            Code::WeakKey => ErrorKind::WeakKey,
            Code::WeakSignature => ErrorKind::WeakSignature,
            Code::NoTrust => ErrorKind::NoTrust,
            Code::NeverUpdates => ErrorKind::NeverUpdates,
            _ => ErrorKind::Other,
        }
    }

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

/// The kind of an [`Error`]. Later releases may add kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The builder's settings are wrong, so waiting does not help.
    InvalidConfig,
    /// A file is missing, damaged, encrypted or too large, or a secret's parser refused it.
    Unreadable,
    /// A key is not its certificate's, or a CRL is not its CA's.
    KeyMismatch,
    /// A certificate has expired, or a CRL is overdue.
    Expired,
    /// A certificate is not valid yet.
    NotYetValid,
    /// A renewal lacks the intermediate that its predecessor had.
    ChainIncomplete,
    /// Peers refuse the chain, for example because it lacks the client or the server usage.
    ChainInvalid,
    /// Some peers refuse the certificate, for example because it is X.509 version 1.
    Nonconforming,
    /// A key is too short.
    WeakKey,
    /// A certificate is signed with SHA-1 or MD5.
    WeakSignature,
    /// The files for trust hold no CA.
    NoTrust,
    /// The path is mounted in a way that never shows a replacement.
    NeverUpdates,
    /// Any other problem, which [`Error::code`] names. It may get a kind of its own later.
    Other,
}

pub(crate) fn invalid(
    setting: impl fmt::Display,
    message: impl fmt::Display,
    fix: &str,
) -> Problem {
    Problem::new(Code::InvalidConfig, setting, message, fix)
}
