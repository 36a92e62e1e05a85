//! Reads the backups. Each is a folder with copies of the node's files, and an index of them.

use std::fmt::{self, Display};
use std::fs;
use std::path::{Path, PathBuf};

use certshift_core::record::Record;
use certshift_core::{Code, Problem};
use certshift_runtime::durable::FileAttributes;
use certshift_runtime::record_file;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::names::{CertificateName, ChangeCommand};
use crate::node::KubeadmNode;

const DEFAULT_DIR: &str = "/var/lib/certshift/backups";
pub(crate) const INDEX_FILE: &str = "backup.json";

/// The folder that holds all of a node's backups.
pub(crate) struct BackupDir(PathBuf);

impl BackupDir {
    pub(crate) fn of(node: &KubeadmNode) -> Self {
        Self(node.backup_dir.clone().unwrap_or_else(|| node.root.resolve(Path::new(DEFAULT_DIR))))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// Returns the backups, oldest first. One that cannot be read is left out, and so is never
    /// pruned.
    pub(crate) fn list(&self) -> Vec<Backup> {
        self.numbered_ids().into_iter().filter_map(|(_, id)| self.open(&id).ok()).collect()
    }

    pub(crate) fn open(&self, id: &str) -> Result<Backup, Problem> {
        let path = self.0.join(Path::new(id).file_name().unwrap_or_default());
        let Some(index) = record_file::read(&path.join(INDEX_FILE))? else {
            let fix = "choose one from certshift node rollback --list";
            return Err(Problem::new(Code::Unreadable, path.display(), "is no backup", fix));
        };
        let id = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Backup { id, path, index })
    }

    /// Returns the id for a new backup.
    pub(crate) fn next_id(&self, created: Timestamp) -> String {
        let number = self.numbered_ids().last().map_or(1, |(number, _)| number.saturating_add(1));
        format!("{number:04}-{}", created.strftime("%Y%m%dT%H%M%SZ"))
    }

    /// Returns each backup's running number and id, in order.
    fn numbered_ids(&self) -> Vec<(u64, String)> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut ids: Vec<_> = entries
            .filter_map(|entry| {
                let id = entry.file_name().into_string().ok()?;
                let (number, _time) = id.split_once('-')?;
                Some((number.parse().ok()?, id))
            })
            .collect();
        ids.sort();
        ids
    }
}

/// Copies of the node's files as they were before one change.
#[derive(Clone, Debug, Serialize)]
pub struct Backup {
    /// A running number, which orders the backups even if the clock was wrong, and the time.
    pub id: String,
    pub path: PathBuf,
    #[serde(flatten)]
    pub index: BackupIndex,
}

impl Backup {
    pub(crate) fn precedes_renewal(&self) -> bool {
        self.index.before == RecordedCommand::Known(ChangeCommand::Renew)
    }

    pub(crate) fn saved_file(&self, name: CertificateName) -> Option<&SavedFile> {
        self.index.files.iter().find(|saved| saved.name == name.as_str())
    }

    pub(crate) fn saved_key(&self, name: CertificateName) -> Option<&SavedFile> {
        let keys = self.index.keys.as_deref()?;
        keys.iter().find(|saved| saved.name == SavedFile::key_name(name))
    }

    pub(crate) fn read_copy(&self, saved: &SavedFile) -> Result<Zeroizing<Vec<u8>>, Problem> {
        let name = Path::new(&saved.name).file_name().unwrap_or_default();
        certshift_files::read(&self.path.join(name))
    }
}

/// The content of `backup.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackupIndex {
    pub created: Timestamp,
    /// The command that took the backup, before it changed the files.
    pub before: RecordedCommand,
    pub(crate) files: Vec<SavedFile>,
    /// The key files. This is `None` unless the command replaced a key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) keys: Option<Vec<SavedFile>>,
}

impl Record for BackupIndex {
    const VERSION: u32 = 1;
}

/// One file in a backup, with its original path, mode and owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SavedFile {
    /// The certificate's name, which is also the name of the copy in the backup's folder.
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
}

impl SavedFile {
    pub(crate) fn key_name(certificate: CertificateName) -> String {
        format!("{certificate}.key")
    }

    pub(crate) fn attributes(&self) -> FileAttributes {
        FileAttributes { mode: self.mode, owner: Some((self.uid, self.gid)) }
    }
}

/// The command that a backup's index names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum RecordedCommand {
    Known(ChangeCommand),
    /// A command of a later release, whose backups must still open.
    Unknown(String),
}

impl From<String> for RecordedCommand {
    fn from(name: String) -> Self {
        let known = ChangeCommand::ALL.into_iter().find(|command| command.as_str() == name);
        known.map_or(Self::Unknown(name), Self::Known)
    }
}

impl From<RecordedCommand> for String {
    fn from(command: RecordedCommand) -> Self {
        command.to_string()
    }
}

impl Display for RecordedCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Known(command) => command.as_str(),
            Self::Unknown(name) => name,
        })
    }
}
