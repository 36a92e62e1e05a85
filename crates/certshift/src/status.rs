//! The public view of what is loaded.

use std::path::PathBuf;
use std::time::SystemTime;

use certshift_files::{FileSetKind, Handle};

use crate::{CertificateInfo, Error};

/// What is loaded from one set of files, which may differ from what is on disk.
///
/// ```
/// # let _files = testkit::enter_example_folder();
/// let tls = certshift::ServerTls::builder().identity("certs/tls.crt", "certs/tls.key").watch()?;
/// for status in tls.status() {
///     assert_eq!(status.generation(), 1);
///     assert_eq!(status.certificates()[0].common_name(), Some("localhost"));
///     assert!(status.problems().is_empty());
/// }
/// # Ok::<(), certshift::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Status {
    kind: Kind,
    paths: Vec<PathBuf>,
    generation: u64,
    loaded_at: SystemTime,
    failures: u64,
    usable: bool,
    certificates: Vec<CertificateInfo>,
    problems: Vec<Error>,
}

impl Status {
    /// What the files are for.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The files and folders, as absolute paths.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// The generation, which is 1 for the first value and rises by one with each reload.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// When the value in use was loaded.
    pub fn loaded_at(&self) -> SystemTime {
        self.loaded_at
    }

    /// How many replacements were refused, in whole or in part.
    pub fn failures(&self) -> u64 {
        self.failures
    }

    /// False once the identity in use has expired. This suits a readiness check.
    pub fn is_usable(&self) -> bool {
        self.usable
    }

    /// The chain of an identity, leaf first, or the trusted CAs. A secret has no certificates.
    pub fn certificates(&self) -> &[CertificateInfo] {
        &self.certificates
    }

    /// What is wrong now, such as a refused replacement or a mount that never updates.
    pub fn problems(&self) -> &[Error] {
        &self.problems
    }

    pub(crate) fn of(handle: &Handle) -> Self {
        let status = handle.status();
        Self {
            kind: match status.kind {
                FileSetKind::Identity => Kind::Identity,
                FileSetKind::Trust => Kind::Trust,
                FileSetKind::Secret | FileSetKind::ProgramFiles => Kind::Secret,
            },
            paths: status.paths,
            generation: status.generation,
            loaded_at: status.loaded_at.into(),
            failures: status.failures,
            usable: status.usable,
            certificates: status.certificates.into_iter().map(CertificateInfo).collect(),
            problems: status.problems.into_iter().map(Error::new).collect(),
        }
    }
}

/// What a set of files is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// A certificate chain and its key.
    Identity,
    /// Trusted CAs and revocation lists.
    Trust,
    /// A [`Secret`](crate::Secret).
    Secret,
}
