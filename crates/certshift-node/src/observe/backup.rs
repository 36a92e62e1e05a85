//! Copies of the files as they were before a change. Never hard links, which would keep the old
//! inode alive and so blind the API server's watch.

use std::fs;
use std::path::{Path, PathBuf};

use certshift_core::record::Record;
use certshift_core::{Code, Problem};
use certshift_runtime::durable::{self, FileAttributes};
use certshift_runtime::record_file;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::observe::credential::Credential;
use crate::observe::inventory::Inventory;
use crate::observe::layout::{Keeper, Slot};
use crate::{Node, Root};

const FOLDER: &str = "/var/lib/certshift/backups";
const INDEX: &str = "backup.json";
/// Whatever has this name is unfinished, or on its way out.
const SCRATCH: &str = ".unfinished";
const KEPT: usize = 10;

pub(crate) struct Backups(PathBuf);

#[derive(Clone, Debug, Serialize)]
pub struct Backup {
    /// A running number, which orders them whatever the clock did, and the time.
    pub id: String,
    pub path: PathBuf,
    #[serde(flatten)]
    pub index: Index,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    pub created: Timestamp,
    /// The command that came next: `renew` or `rollback`.
    pub before: String,
    files: Vec<Saved>,
}

impl Record for Index {
    const VERSION: u32 = 1;
}

/// The copy is the file with this `name` in the backup's folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Saved {
    name: String,
    path: PathBuf,
    mode: u32,
    uid: u32,
    gid: u32,
}

/// A copy that is fit to be put back.
pub(crate) struct Restorable {
    pub(crate) credential: Credential,
    pub(crate) access: FileAttributes,
}

impl Backups {
    pub(crate) fn of(node: &Node) -> Self {
        Self(node.backup_dir.clone().unwrap_or_else(|| node.root.real(Path::new(FOLDER))))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// Oldest first. One that cannot be read is left out, and so is never deleted.
    pub(crate) fn list(&self) -> Vec<Backup> {
        self.ids().into_iter().filter_map(|(_, id)| self.open(&id).ok()).collect()
    }

    pub(crate) fn open(&self, id: &str) -> Result<Backup, Problem> {
        let path = self.0.join(Path::new(id).file_name().unwrap_or_default());
        let absent = || {
            Problem::new(
                Code::Unreadable,
                path.display(),
                "is no backup",
                "choose one from certshift node rollback --list",
            )
        };
        let index = record_file::read(&path.join(INDEX))?.ok_or_else(absent)?;
        Ok(Backup {
            id: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            path,
            index,
        })
    }

    /// Copies every file that certshift may replace, also a corrupt one. `spare` is not pruned.
    pub(crate) fn take(
        &self,
        root: &Root,
        inventory: &Inventory,
        before: &str,
        spare: Option<&str>,
    ) -> Result<Backup, Problem> {
        // A killed run may have left it, with keys inside.
        let _ = fs::remove_dir_all(self.0.join(SCRATCH));
        let (mut files, mut copies) = (Vec::new(), Vec::new());
        // The kubelet's own file is never replaced: a new one goes beside it.
        for slot in
            inventory.layout.slots.iter().filter(|slot| slot.keeper == Keeper::Administrator)
        {
            let path = inventory.item(slot.name).map_or(&slot.path, |item| &item.credential.file);
            let Ok(metadata) = root.real(path).metadata() else { continue };
            let FileAttributes { mode, owner } = FileAttributes::of(&metadata);
            let (uid, gid) = owner.unwrap_or_default();
            copies.push(root.read(path)?);
            files.push(Saved { name: slot.name.to_owned(), path: path.clone(), mode, uid, gid });
        }
        // Runs that keep failing must not push the useful backups out.
        let is_same = |last: &Backup| {
            last.index.before == before
                && last.index.files == files
                && files
                    .iter()
                    .zip(&copies)
                    .all(|(saved, bytes)| last.copy(saved).is_ok_and(|copy| copy == *bytes))
        };
        if let Some(last) = self.list().pop().filter(is_same) {
            return Ok(last);
        }

        let created = certshift_core::duration::whole_second(Timestamp::now());
        let number = self.ids().last().map_or(1, |(number, _)| number.saturating_add(1));
        let id = format!("{number:04}-{}", created.strftime("%Y%m%dT%H%M%SZ"));
        let backup = Backup {
            path: self.0.join(&id),
            id,
            index: Index { created, before: before.to_owned(), files },
        };
        self.store(&backup, &copies).map_err(|problem| {
            let _ = fs::remove_dir_all(self.0.join(SCRATCH));
            let fix = format!(
                "{}, or give --backup-dir; nothing is changed without a backup",
                problem.fix
            );
            Problem { source: self.0.display().to_string(), ..problem }.with_fix(fix)
        })?;
        self.prune(spare);
        Ok(backup)
    }

    fn store(&self, backup: &Backup, copies: &[Zeroizing<Vec<u8>>]) -> Result<(), Problem> {
        let scratch = self.0.join(SCRATCH);
        durable::create_folder(&self.0, 0o700)?;
        durable::create_folder(&scratch, 0o700)?;
        for (saved, bytes) in backup.index.files.iter().zip(copies) {
            durable::create(&scratch.join(&saved.name), bytes, FileAttributes::PRIVATE)?;
        }
        record_file::write(&scratch.join(INDEX), &backup.index)?;
        fs::rename(&scratch, &backup.path)
            .map_err(|error| durable::failed(&backup.path, &error))?;
        durable::sync_folder(&self.0)
    }

    /// A backup that cannot be removed now is removed by a later run.
    fn prune(&self, spare: Option<&str>) {
        let all = self.list();
        let latest_renewal = all
            .iter()
            .rfind(|backup| backup.index.before == "renew")
            .map(|backup| backup.id.as_str());
        let expendable =
            all.iter().filter(|backup| ![spare, latest_renewal].contains(&Some(&backup.id)));
        for backup in expendable.take(all.len().saturating_sub(KEPT)) {
            let _ = fs::rename(&backup.path, self.0.join(SCRATCH))
                .and_then(|()| fs::remove_dir_all(self.0.join(SCRATCH)));
        }
    }

    fn ids(&self) -> Vec<(u64, String)> {
        let names = fs::read_dir(&self.0)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        let mut ids: Vec<_> =
            names.filter_map(|id| Some((id.split_once('-')?.0.parse().ok()?, id))).collect();
        ids.sort();
        ids
    }
}

impl Backup {
    /// Its copy for `slot`, if it has one that would work today: in date, for the key that is on
    /// disk, and from one of the node's CAs.
    pub(crate) fn restorable(
        &self,
        root: &Root,
        inventory: &Inventory,
        slot: &Slot,
    ) -> Result<Option<Restorable>, Problem> {
        let Some(saved) = self.index.files.iter().find(|saved| saved.name == slot.name) else {
            return Ok(None);
        };
        let (bytes, source) = (self.copy(saved)?, self.path.join(slot.name).display().to_string());
        let unfit = |code, why: &str| {
            Problem::new(
                code,
                &source,
                format!("cannot be restored: {why}"),
                "choose another backup, or leave it out with --only",
            )
        };
        let credential = Credential::read_as_if(root, slot, &saved.path, &bytes).map_err(
            |problem| match problem.code {
                Code::KeyMismatch => unfit(problem.code, "its key has been replaced since"),
                code => unfit(code, &problem.summary()),
            },
        )?;
        if credential.file != saved.path {
            return Err(unfit(Code::Unreadable, "the node keeps that certificate elsewhere now"));
        }
        let expired = |problem: Problem| problem.with_fix("renew instead: certshift node renew");
        credential.identity.check_dates(&source, Timestamp::now()).map_err(expired)?;
        if inventory.issuer_of(credential.leaf()).is_none() {
            return Err(unfit(Code::ChainIncomplete, "it is from none of the node's CAs"));
        }
        // Only the certificate goes back into a file that is whole, so that later edits to it stay.
        let credential = match inventory.item(slot.name).map(|item| &item.credential) {
            Some(current) if !current.identity.key().belongs_to(credential.leaf()) => {
                return Err(unfit(Code::KeyMismatch, "its key has been replaced since"));
            }
            Some(current) => Credential::read_as_if(
                root,
                slot,
                &current.file,
                &current.with_leaf(root, credential.leaf())?,
            )?,
            None => credential,
        };
        Ok(Some(Restorable {
            credential,
            access: FileAttributes { mode: saved.mode, owner: Some((saved.uid, saved.gid)) },
        }))
    }

    /// Whether the slot holds another certificate now than when this was taken.
    pub(crate) fn has_changed(&self, root: &Root, inventory: &Inventory, slot: &Slot) -> bool {
        let Some(saved) = self.index.files.iter().find(|saved| saved.name == slot.name) else {
            return false;
        };
        let copy = self.copy(saved).ok();
        let then = copy
            .as_ref()
            .and_then(|bytes| Credential::read_as_if(root, slot, &saved.path, bytes).ok());
        match (then, inventory.item(slot.name)) {
            (Some(then), Some(now)) => then.leaf() != now.credential.leaf(),
            _ => copy != root.read(&saved.path).ok(),
        }
    }

    fn copy(&self, saved: &Saved) -> Result<Zeroizing<Vec<u8>>, Problem> {
        certshift_files::read(
            &self.path.join(Path::new(&saved.name).file_name().unwrap_or_default()),
        )
    }
}
