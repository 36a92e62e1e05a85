//! `node rollback`: restores the certificates of a backup.

use certshift_core::{Code, Problem};

use crate::node::KubeadmNode;
use crate::observe::backup::{Backup, BackupDir};
use crate::observe::certificate_file::CertificateFile;
use crate::observe::observation::Observation;
use crate::observe::saved_copy::SavedCopy;
use crate::plan::restore;
use crate::plan::steps::Plan;

/// Returns the node's backups, oldest first.
pub fn list_backups(node: &KubeadmNode) -> Vec<Backup> {
    BackupDir::of(node).list()
}

/// The saved certificates that a rollback is asked to restore.
pub struct Rollback(Vec<SavedCopy>);

impl Rollback {
    /// Reads the backup `id`, or else the one from before the last renewal. If `only` names
    /// certificates, it reads just those.
    pub fn read(
        node: &KubeadmNode,
        observation: &Observation,
        id: Option<&str>,
        only: &[String],
    ) -> Result<Self, Problem> {
        let files = select_files(&observation.inventory.layout.files, only)?;
        let backup = select_backup(&BackupDir::of(node), id)?;
        Ok(Self(
            files.iter().filter_map(|file| SavedCopy::read(&node.root, &backup, file)).collect(),
        ))
    }

    /// Fails, with a problem for each, if any of the certificates cannot be restored.
    pub fn plan(&self, observation: &Observation) -> Result<Plan, Vec<Problem>> {
        restore::plan(observation, &self.0)
    }
}

fn select_files<'a>(
    files: &'a [CertificateFile],
    only: &[String],
) -> Result<Vec<&'a CertificateFile>, Problem> {
    let known: Vec<_> = files.iter().map(|file| file.name.as_str()).collect();
    if let Some(unknown) = only.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(Problem::new(
            Code::InvalidConfig,
            unknown,
            "is no certificate of this node",
            format!("choose from {}", known.join(", ")),
        ));
    }
    let is_named = |file: &CertificateFile| only.iter().any(|name| name == file.name.as_str());
    Ok(files.iter().filter(|file| only.is_empty() || is_named(file)).collect())
}

fn select_backup(backups: &BackupDir, id: Option<&str>) -> Result<Backup, Problem> {
    if let Some(id) = id {
        return backups.open(id);
    }
    // A rollback takes a backup too. With the newest backup as the default, repeating a rollback
    // that was killed would undo it.
    backups.list().into_iter().rfind(Backup::precedes_renewal).ok_or_else(|| {
        Problem::new(
            Code::Unreadable,
            backups.path().display(),
            "holds no backup of a renewal",
            "there is nothing to roll back to",
        )
    })
}
