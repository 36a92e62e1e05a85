//! Takes a backup before a change, and prunes old backups.
//!
//! A backup holds copies. A hard link would keep the old inode alive, and then the API server's
//! file watch would miss the replacement.

use std::fs;
use std::path::{Path, PathBuf};

use certshift_core::{Code, Problem, duration};
use certshift_runtime::durable::{self, FileAttributes};
use certshift_runtime::record_file;
use jiff::Timestamp;
use zeroize::Zeroizing;

use crate::names::ChangeCommand;
use crate::node::KubeadmNode;
use crate::observe::backup::{
    Backup, BackupDir, BackupIndex, INDEX_FILE, RecordedCommand, SavedFile,
};
use crate::observe::certificate_file::CertificateFile;
use crate::observe::inventory::Inventory;
use crate::plan::steps::BackupStep;
use crate::root::NodeRoot;

/// The name of a backup's folder while it is being written or deleted.
const UNFINISHED_DIR: &str = ".unfinished";
const MAX_BACKUPS: usize = 10;

/// A file's entry in the index, with its content.
struct FileCopy {
    saved: SavedFile,
    bytes: Zeroizing<Vec<u8>>,
}

/// Copies every file that certshift may replace, even a corrupt one.
pub(super) fn take_backup(
    node: &KubeadmNode,
    inventory: &Inventory,
    command: ChangeCommand,
    step: &BackupStep,
) -> Result<Backup, Problem> {
    let (backups, root) = (&BackupDir::of(node), &node.root);
    check_outside_manifests(backups, root, inventory)?;
    // A run that was killed may have left this folder behind, with keys inside.
    let _ = fs::remove_dir_all(unfinished_dir(backups));
    let name_of = |path: &Path| path.to_string_lossy().trim_start_matches('/').replace('/', "_");
    let is_new = |path: &&PathBuf| certificate_paths(inventory).all(|(_, known)| known != *path);
    let others = step.other_files.iter().filter(is_new).map(|path| (name_of(path), path));
    let mut copies = read_files(root, certificate_paths(inventory).chain(others))?;
    let key_copies =
        step.includes_keys.then(|| read_files(root, key_paths(inventory))).transpose()?;
    let entries = |copies: &Vec<FileCopy>| copies.iter().map(|copy| copy.saved.clone()).collect();
    let created = duration::whole_second(Timestamp::now());
    let index = BackupIndex {
        created,
        before: RecordedCommand::Known(command),
        files: entries(&copies),
        keys: key_copies.as_ref().map(entries),
    };
    copies.extend(key_copies.into_iter().flatten());
    // Reuse an identical backup, so that runs that keep failing do not push the useful ones out.
    if let Some(newest) = backups.list().pop()
        && holds_exactly(&newest, &index, &copies)
    {
        return Ok(newest);
    }

    let id = backups.next_id(created);
    let backup = Backup { path: backups.path().join(&id), id, index };
    if let Err(problem) = store(backups, &backup, &copies) {
        let _ = fs::remove_dir_all(unfinished_dir(backups));
        let fix =
            format!("{}, or give --backup-dir; nothing is changed without a backup", problem.fix);
        return Err(Problem { source: backups.path().display().to_string(), fix, ..problem });
    }
    prune(backups, step.being_restored.as_deref());
    Ok(backup)
}

fn check_outside_manifests(
    backups: &BackupDir,
    root: &NodeRoot,
    inventory: &Inventory,
) -> Result<(), Problem> {
    let absolute = |path: &Path| std::path::absolute(path).unwrap_or_default();
    let manifests_dir = root.resolve(&inventory.layout.manifests_dir);
    if absolute(backups.path()).starts_with(absolute(&manifests_dir)) {
        return Err(Problem::new(
            Code::InvalidConfig,
            backups.path().display(),
            "is inside the manifests folder",
            "choose another --backup-dir",
        ));
    }
    Ok(())
}

/// The kubelet's own files are left out: a new client certificate goes beside the old one.
fn saved_files(inventory: &Inventory) -> impl Iterator<Item = &CertificateFile> {
    inventory.layout.files.iter().filter(|file| !file.name.is_managed_by_kubelet())
}

fn certificate_paths(inventory: &Inventory) -> impl Iterator<Item = (String, &PathBuf)> {
    saved_files(inventory).map(|file| {
        let stored = inventory.certificate(file.name);
        (file.name.to_string(), stored.map_or(&file.path, |it| &it.credential.certificate.path))
    })
}

fn key_paths(inventory: &Inventory) -> impl Iterator<Item = (String, &PathBuf)> {
    saved_files(inventory).filter_map(|file| {
        let path = match inventory.certificate(file.name).map(|stored| &stored.credential) {
            Some(credential) => credential.has_key_file().then_some(&credential.key.path),
            None => file.paths().nth(1),
        };
        Some((SavedFile::key_name(file.name), path?))
    })
}

/// Reads each file that exists, to be saved under the given name.
fn read_files<'a>(
    root: &NodeRoot,
    files: impl Iterator<Item = (String, &'a PathBuf)>,
) -> Result<Vec<FileCopy>, Problem> {
    let mut copies = Vec::new();
    for (name, path) in files {
        let Ok(metadata) = root.resolve(path).metadata() else { continue };
        let FileAttributes { mode, owner } = FileAttributes::of(&metadata);
        let (uid, gid) = owner.unwrap_or_default();
        let saved = SavedFile { name, path: path.clone(), mode, uid, gid };
        copies.push(FileCopy { saved, bytes: root.read(path)? });
    }
    Ok(copies)
}

fn holds_exactly(backup: &Backup, index: &BackupIndex, copies: &[FileCopy]) -> bool {
    let has_same_bytes =
        |copy: &FileCopy| backup.read_copy(&copy.saved).is_ok_and(|bytes| bytes == copy.bytes);
    let BackupIndex { before, files, keys, .. } = &backup.index;
    (before, files, keys) == (&index.before, &index.files, &index.keys)
        && copies.iter().all(has_same_bytes)
}

/// Writes the backup under another name first, so that it appears whole or not at all.
fn store(backups: &BackupDir, backup: &Backup, copies: &[FileCopy]) -> Result<(), Problem> {
    let unfinished = unfinished_dir(backups);
    durable::create_folder(backups.path(), 0o700)?;
    durable::create_folder(&unfinished, 0o700)?;
    for FileCopy { saved, bytes } in copies {
        durable::create(&unfinished.join(&saved.name), bytes, FileAttributes::PRIVATE)?;
    }
    record_file::write(&unfinished.join(INDEX_FILE), &backup.index)?;
    fs::rename(&unfinished, &backup.path).map_err(|error| durable::failed(&backup.path, &error))?;
    durable::sync_folder(backups.path())
}

/// Deletes the oldest backups, except the one that is being restored and the one that a rollback
/// would restore by default. A later run deletes any that cannot be deleted now.
fn prune(backups: &BackupDir, being_restored: Option<&str>) {
    let (all, unfinished) = (backups.list(), unfinished_dir(backups));
    let last_renewal = all.iter().rfind(|backup| backup.precedes_renewal());
    let kept_ids = [being_restored, last_renewal.map(|backup| backup.id.as_str())];
    let expendable = all.iter().filter(|backup| !kept_ids.contains(&Some(&backup.id)));
    for backup in expendable.take(all.len().saturating_sub(MAX_BACKUPS)) {
        let _ =
            fs::rename(&backup.path, &unfinished).and_then(|()| fs::remove_dir_all(&unfinished));
    }
}

fn unfinished_dir(backups: &BackupDir) -> PathBuf {
    backups.path().join(UNFINISHED_DIR)
}
