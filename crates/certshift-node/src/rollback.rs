//! `node rollback`: restores the certificates of a backup.

use certshift_core::{Code, Problem};
use jiff::Timestamp;

use crate::apply::lock::lock_node;
use crate::apply::options::ApplyOptions;
use crate::apply::report::ChangeReport;
use crate::change;
use crate::node::KubeadmNode;
use crate::observe::backup::{Backup, BackupDir};
use crate::observe::certificate_file::CertificateFile;
use crate::observe::inventory::Inventory;
use crate::plan::restore;

/// Returns the node's backups, oldest first.
pub fn list_backups(node: &KubeadmNode) -> Vec<Backup> {
    BackupDir::of(node).list()
}

/// Restores the backup `id`, or else the one from before the last renewal. If `only` names
/// certificates, it restores just those. If any of them cannot be restored, none is.
pub async fn rollback(
    node: &KubeadmNode,
    id: Option<&str>,
    only: &[String],
    options: ApplyOptions<'_>,
) -> Result<ChangeReport, Problem> {
    let _lock = lock_node(node, options)?;
    let inventory = Inventory::read(&node.root)?;
    let files = select_files(&inventory.layout.files, only)?;
    let backup = select_backup(&BackupDir::of(node), id)?;
    let change = restore::plan(&node.root, &inventory, &backup, &files, Timestamp::now());
    if !change.problems.is_empty() {
        options.report_progress("nothing was restored");
        return Ok(ChangeReport::new(options, change.problems));
    }
    change::run(node, &inventory, change, options).await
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
            "holds no backup",
            "there is nothing to roll back to",
        )
    })
}
