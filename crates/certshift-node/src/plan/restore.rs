//! Decides which certificates to restore from a backup, and whether they would still work.

use certshift_core::{Code, Problem};
use certshift_runtime::durable::FileAttributes;
use jiff::Timestamp;

use super::change::{Change, FileWrite};
use crate::names::ChangeCommand;
use crate::observe::backup::{Backup, SavedFile};
use crate::observe::certificate_file::CertificateFile;
use crate::observe::credential::Credential;
use crate::observe::inventory::Inventory;
use crate::root::NodeRoot;

/// Plans to restore those of `files` that have changed since `backup` was taken.
pub(crate) fn plan(
    root: &NodeRoot,
    inventory: &Inventory,
    backup: &Backup,
    files: &[&CertificateFile],
    now: Timestamp,
) -> Change {
    let (mut writes, mut problems) = (Vec::new(), Vec::new());
    let copies = files.iter().filter_map(|file| BackupCopy::find(backup, file));
    for copy in copies.filter(|copy| copy.differs_from_disk(root, inventory)) {
        match copy.plan_write(root, inventory, now) {
            Ok(write) => writes.push(write),
            Err(problem) => problems.push(problem),
        }
    }
    Change {
        command: ChangeCommand::Rollback,
        writes,
        problems,
        restored_backup: Some(backup.id.clone()),
        loopback_renew_before: None,
    }
}

/// One backup's copy of one certificate file.
pub(super) struct BackupCopy<'a> {
    backup: &'a Backup,
    file: &'a CertificateFile,
    saved: &'a SavedFile,
}

impl<'a> BackupCopy<'a> {
    pub(super) fn find(backup: &'a Backup, file: &'a CertificateFile) -> Option<Self> {
        Some(Self { backup, file, saved: backup.saved_file(file.name)? })
    }

    /// Returns the write that restores the copy. Fails unless the copy would work now: it must be
    /// valid, belong to the key on disk, and come from one of the node's CAs.
    pub(super) fn plan_write(
        &self,
        root: &NodeRoot,
        inventory: &Inventory,
        now: Timestamp,
    ) -> Result<FileWrite, Problem> {
        let copy = self.read_usable(root, inventory, now)?;
        let restored = match inventory.certificate(self.file.name) {
            None => copy,
            // Only the certificate goes back into an intact file, so that later edits to it stay.
            Some(stored) => {
                let current = &stored.credential;
                if !current.identity.key().belongs_to(copy.leaf()) {
                    return Err(self.key_replaced());
                }
                let bytes = current.bytes_with_leaf(root, copy.leaf())?;
                Credential::read_as_if(root, self.file, &current.path, &bytes)?
            }
        };
        let SavedFile { mode, uid, gid, .. } = *self.saved;
        Ok(FileWrite {
            name: self.file.name,
            leaf: restored.leaf().clone(),
            path: restored.path,
            bytes: restored.bytes,
            attributes: FileAttributes { mode, owner: Some((uid, gid)) },
            reason: format!("from {}", self.backup.id),
        })
    }

    /// Compares the certificates or, if either cannot be read, the bytes of the files.
    fn differs_from_disk(&self, root: &NodeRoot, inventory: &Inventory) -> bool {
        let bytes = self.backup.read_copy(self.saved).ok();
        let copy = bytes.as_ref().and_then(|bytes| {
            Credential::read_as_if(root, self.file, &self.saved.path, bytes).ok()
        });
        match (copy, inventory.certificate(self.file.name)) {
            (Some(copy), Some(stored)) => copy.leaf() != stored.leaf(),
            _ => bytes != root.read(&self.saved.path).ok(),
        }
    }

    fn read_usable(
        &self,
        root: &NodeRoot,
        inventory: &Inventory,
        now: Timestamp,
    ) -> Result<Credential, Problem> {
        let bytes = self.backup.read_copy(self.saved)?;
        let copy = match Credential::read_as_if(root, self.file, &self.saved.path, &bytes) {
            Ok(copy) => copy,
            Err(problem) if problem.code == Code::KeyMismatch => return Err(self.key_replaced()),
            Err(problem) => return Err(self.unusable(problem.code, &problem.summary())),
        };
        if copy.path != self.saved.path {
            let reason = "the node keeps that certificate elsewhere now";
            return Err(self.unusable(Code::Unreadable, reason));
        }
        copy.identity
            .check_dates(&self.source(), now)
            .map_err(|problem| problem.with_fix("renew instead: certshift node renew"))?;
        if inventory.issuer_of(copy.leaf()).is_none() {
            return Err(self.unusable(Code::ChainIncomplete, "it is from none of the node's CAs"));
        }
        Ok(copy)
    }

    fn key_replaced(&self) -> Problem {
        self.unusable(Code::KeyMismatch, "its key has been replaced since")
    }

    fn unusable(&self, code: Code, reason: &str) -> Problem {
        let fix = "choose another backup, or leave it out with --only";
        Problem::new(code, self.source(), format!("cannot be restored: {reason}"), fix)
    }

    fn source(&self) -> String {
        self.backup.path.join(self.file.name.as_str()).display().to_string()
    }
}
