//! Reads one backup's copy of one certificate.

use certshift_core::Problem;

use super::backup::{Backup, SavedFile};
use super::certificate_file::CertificateFile;
use super::credential::Credential;
use crate::names::CertificateName;
use crate::root::NodeRoot;

pub(crate) struct SavedCopy {
    pub(crate) name: CertificateName,
    pub(crate) backup_id: String,
    /// The path of the copy, for messages.
    pub(crate) source: String,
    pub(crate) certificate: SavedFile,
    pub(crate) key: Option<SavedFile>,
    /// Whether the backup was taken before a change of keys. Only then may its keys come back.
    pub(crate) precedes_key_change: bool,
    /// What the node would have with the saved files in place.
    pub(crate) credential: Result<Credential, Problem>,
    pub(crate) equals_file_on_disk: bool,
}

impl SavedCopy {
    /// Returns `None` if the backup has no copy of `file`.
    pub(crate) fn read(root: &NodeRoot, backup: &Backup, file: &CertificateFile) -> Option<Self> {
        let (certificate, key) = (backup.saved_file(file.name)?, backup.saved_key(file.name));
        let saved = || [certificate].into_iter().chain(key);
        let copies: Result<Vec<_>, _> = saved().map(|it| backup.read_copy(it)).collect();
        let credential = copies.and_then(|copies| {
            let replaced = saved().zip(&copies).map(|(it, bytes)| (&*it.path, bytes.as_slice()));
            Credential::read_as_if(root, file, &replaced.collect::<Vec<_>>())
        });
        Some(Self {
            name: file.name,
            backup_id: backup.id.clone(),
            source: backup.path.join(file.name.as_str()).display().to_string(),
            certificate: certificate.clone(),
            key: key.cloned(),
            precedes_key_change: backup.index.keys.is_some(),
            credential,
            equals_file_on_disk: saved()
                .all(|it| backup.read_copy(it).ok() == root.read(&it.path).ok()),
        })
    }
}
