//! Carries out the steps of a plan that change files.

use std::fs::Metadata;
use std::path::Path;

use certshift_core::{CertificateSummary, Problem, duration};
use certshift_runtime::durable::{self, FileAttributes};
use jiff::Timestamp;

use super::backup::take_backup;
use super::key_change;
use super::options::ApplyOptions;
use super::report::{ChangeReport, ChangedCertificate};
use crate::node::KubeadmNode;
use crate::observe::inventory::Inventory;
use crate::observe::kubeconfig_user::WRITTEN_BY_CERTSHIFT_SUFFIX;
use crate::plan::file_write::{FileWrite, NewFile, WriteOperation};
use crate::plan::steps::{FileStep, Plan};

/// A leaf that cannot be written becomes a problem in `report`, and the other files are still
/// written. Any other failure ends the run, since the later steps may depend on that one.
pub(crate) async fn run(
    node: &KubeadmNode,
    inventory: &Inventory,
    plan: &Plan,
    options: ApplyOptions<'_>,
    report: &mut ChangeReport,
) -> Result<(), Problem> {
    no_file_line(plan).inspect(|line| options.report_progress(line));
    // The API may be unable to answer while only some files are new, as after an expiry. The writes
    // take moments and interrupt nothing, so they are confirmed together.
    if !plan.files.is_empty()
        && let Err(problem) = options.confirm_permit().await
    {
        report.record_failure(problem);
        return Ok(());
    }
    for step in &plan.files {
        match step {
            FileStep::FinishKeyChange { source, files, content } => {
                key_change::separate(files, content)?;
                options.report_progress(&format!("separated {source} from its certificate"));
            }
            FileStep::BackUp(step) => {
                let backup = take_backup(node, inventory, plan.command, step)?;
                options.report_progress(&format!("backed up to {}", backup.path.display()));
                report.backup = Some(backup.path);
            }
            FileStep::Edit(edit) => {
                write_file(&edit.file.target, &edit.file)?;
                options.report_progress(&format!("wrote {}: {}", edit.source, edit.reason));
                report.edited.push(edit.source.clone());
            }
            FileStep::Write(write) => match perform(&write.operation) {
                Ok(()) => {
                    let verb = plan.command.past_tense();
                    options.report_progress(&format!("{verb} {}", describe_write(write)));
                    report.changed.push(changed_certificate(write));
                }
                Err(problem) => {
                    report.record_failure(Problem { source: write.source.clone(), ..problem })
                }
            },
        }
    }
    Ok(())
}

pub(super) fn no_file_line(plan: &Plan) -> Option<String> {
    plan.files.is_empty().then(|| format!("no file to {}", plan.command.verb()))
}

pub(super) fn describe_write(write: &FileWrite) -> String {
    let FileWrite { name, reason, leaf, .. } = write;
    let expiry = leaf.validity().not_after;
    let when = duration::relative(expiry, Timestamp::now());
    let key = if write.changes_key { " and its key" } else { "" };
    format!("{name}{key}: {reason}; expires {when} at {expiry}")
}

pub(super) fn changed_certificate(write: &FileWrite) -> ChangedCertificate {
    ChangedCertificate {
        name: write.name,
        key_changed: write.changes_key,
        certificate: CertificateSummary::new(write.source.clone(), &write.leaf),
    }
}

pub(crate) fn write_file(path: &Path, file: &NewFile) -> Result<(), Problem> {
    let existing = file.target.symlink_metadata().ok().filter(Metadata::is_file);
    let attributes = existing.map_or(file.attributes, |metadata| FileAttributes::of(&metadata));
    durable::replace(path, &file.bytes, attributes)
}

pub(crate) fn perform(operation: &WriteOperation) -> Result<(), Problem> {
    match operation {
        WriteOperation::Replace(files) => {
            files.iter().try_for_each(|file| write_file(&file.target, file))
        }
        WriteOperation::Relink { link, file } => {
            let time = Timestamp::now().strftime("%Y-%m-%d-%H-%M-%S");
            let name = format!("kubelet-client-{time}{WRITTEN_BY_CERTSHIFT_SUFFIX}");
            write_file(&link.with_file_name(&name), file)?;
            durable::replace_link(link, Path::new(&name))
        }
        WriteOperation::ChangeKey { files, old, new } => {
            key_change::combine(files, old)?;
            key_change::replace_combined(files, new)?;
            key_change::separate(files, new)
        }
    }
}
