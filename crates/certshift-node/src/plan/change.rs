//! The file changes that a renewal or a rollback has decided on.

use std::path::PathBuf;
use std::time::Duration;

use certshift_core::{Certificate, Problem};
use certshift_runtime::durable::FileAttributes;
use zeroize::Zeroizing;

use crate::names::{CertificateName, ChangeCommand};

pub(crate) struct Change {
    pub(crate) command: ChangeCommand,
    pub(crate) writes: Vec<FileWrite>,
    /// Why some certificates that should change cannot.
    pub(crate) problems: Vec<Problem>,
    /// The id of the backup that a rollback restores.
    pub(crate) restored_backup: Option<String>,
    /// How long before its expiry the API server's loopback certificate is due, if not by default.
    pub(crate) loopback_renew_before: Option<Duration>,
}

impl Change {
    pub(crate) fn replaces(&self, name: CertificateName) -> bool {
        self.writes.iter().any(|write| write.name == name)
    }
}

/// One file's new content, which has been parsed again and found to work.
pub(crate) struct FileWrite {
    pub(crate) name: CertificateName,
    pub(crate) path: PathBuf,
    pub(crate) bytes: Zeroizing<Vec<u8>>,
    pub(crate) leaf: Certificate,
    /// The mode and owner for a file that is missing. A file that exists keeps its own.
    pub(crate) attributes: FileAttributes,
    /// Why the file changes, as a clause for the progress line.
    pub(crate) reason: String,
}
