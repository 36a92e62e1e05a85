//! Writes the files of a change, after a backup.

use std::path::Path;

use certshift_core::{CertificateSummary, Problem, duration};
use certshift_runtime::durable::{self, FileAttributes};
use jiff::Timestamp;

use super::backup::take_backup;
use super::options::ApplyOptions;
use super::report::{ChangeReport, ChangedCertificate};
use crate::names::{CertificateName, ChangeCommand};
use crate::node::KubeadmNode;
use crate::observe::backup::BackupDir;
use crate::observe::inventory::Inventory;
use crate::plan::change::{Change, FileWrite};
use crate::plan::restarts::WRITTEN_BY_CERTSHIFT_SUFFIX;
use crate::root::NodeRoot;

/// Fails only if no backup can be taken. A file that cannot be written becomes a problem in
/// `report`, and the other files are still written. A dry run only reports the steps.
pub(crate) fn back_up_and_write(
    node: &KubeadmNode,
    inventory: &Inventory,
    change: &Change,
    options: ApplyOptions<'_>,
    report: &mut ChangeReport,
) -> Result<(), Problem> {
    let (verb, past_tense) = match change.command {
        ChangeCommand::Renew => ("renew", "renewed"),
        ChangeCommand::Rollback => ("restore", "restored"),
    };
    if change.writes.is_empty() {
        options.report_progress(&format!("no file to {verb}"));
        return Ok(());
    }

    let backups = BackupDir::of(node);
    if options.dry_run {
        options.report_progress(&format!("would back up to {}", backups.path().display()));
    } else {
        let backup = take_backup(&backups, &node.root, inventory, change)?;
        options.report_progress(&format!("backed up to {}", backup.path.display()));
        report.backup = Some(backup.path);
    }

    let action = if options.dry_run { format!("would {verb}") } else { past_tense.to_owned() };
    for write in &change.writes {
        let source = node.root.display(&write.path);
        if !options.dry_run
            && let Err(problem) = write_file(&node.root, write)
        {
            report.problems.push(Problem { source, ..problem });
            continue;
        }
        let FileWrite { name, reason, leaf, .. } = write;
        let expiry = leaf.validity().not_after;
        let when = duration::relative(expiry, Timestamp::now());
        options.report_progress(&format!("{action} {name}: {reason}; expires {when} at {expiry}"));
        let certificate = CertificateSummary::new(source, leaf);
        report.changed.push(ChangedCertificate { name: *name, certificate });
    }
    Ok(())
}

fn write_file(root: &NodeRoot, write: &FileWrite) -> Result<(), Problem> {
    let (target, link) = (root.resolve(&write.path), root.resolve_parent(&write.path));
    let attributes =
        target.metadata().map_or(write.attributes, |metadata| FileAttributes::of(&metadata));
    if write.name == CertificateName::KubeletClient && link.is_symlink() {
        // Do as the kubelet does: write a new file, and point the link to it.
        let time = Timestamp::now().strftime("%Y-%m-%d-%H-%M-%S");
        let name = format!("kubelet-client-{time}{WRITTEN_BY_CERTSHIFT_SUFFIX}");
        durable::replace(&link.with_file_name(&name), &write.bytes, attributes)?;
        durable::replace_link(&link, Path::new(&name))
    } else {
        durable::replace(&target, &write.bytes, attributes)
    }
}
