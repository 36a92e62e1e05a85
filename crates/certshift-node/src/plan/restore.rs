//! Decides which certificates to restore from a backup, and whether they would still work.

use certshift_core::{Code, Problem};
use jiff::Timestamp;

use super::file_write::{FileWrite, NewFile, WriteOperation};
use super::policy::RenewalScope;
use super::restarts::{self, FileChanges};
use super::steps::Plan;
use crate::names::ChangeCommand;
use crate::observe::backup::SavedFile;
use crate::observe::credential::Credential;
use crate::observe::inventory::Inventory;
use crate::observe::observation::Observation;
use crate::observe::pem_location::PemLocation;
use crate::observe::saved_copy::SavedCopy;

/// Plans to restore those of `copies` that differ from the node's files. If any of them cannot be
/// restored, none is.
pub(crate) fn plan(observation: &Observation, copies: &[SavedCopy]) -> Result<Plan, Vec<Problem>> {
    let Observation { inventory, now, .. } = observation;
    let (mut writes, mut problems) = (Vec::new(), Vec::new());
    for copy in copies.iter().filter(|copy| differs_from_disk(inventory, copy)) {
        match plan_write(inventory, copy, *now) {
            Ok(write) => writes.push(write),
            Err(problem) => problems.push(problem),
        }
    }
    if !problems.is_empty() {
        return Err(problems);
    }
    let changes = FileChanges {
        command: ChangeCommand::Rollback,
        writes,
        problems,
        being_restored: copies.first().map(|copy| copy.backup_id.clone()),
        scope: RenewalScope::Default,
    };
    Ok(restarts::complete(observation, changes))
}

/// Returns the write that restores `copy`. Fails unless the copy would work now: it must be valid,
/// have its key, and come from one of the node's CAs.
pub(super) fn plan_write(
    inventory: &Inventory,
    copy: &SavedCopy,
    now: Timestamp,
) -> Result<FileWrite, Problem> {
    let (saved, reason) = (usable(inventory, copy, now)?, format!("from {}", copy.backup_id));
    let Some(stored) = inventory.certificate(copy.name) else {
        return Ok(whole_files(copy, saved, reason));
    };
    // Only the certificate goes back into an intact file, so that later edits to it stay. A key that
    // another tool replaced may have leaked, so it never comes back.
    let key = match stored.credential.identity.key().belongs_to(saved.leaf()) {
        true => None,
        false if copy.precedes_key_change => Some(saved.identity.key()),
        false => return Err(key_replaced(copy)),
    };
    FileWrite::replacing(inventory, stored, saved.leaf(), key, reason)
}

/// The files are broken already, so they need not fit each other while they are restored.
fn whole_files(copy: &SavedCopy, saved: &Credential, reason: String) -> FileWrite {
    let new_file = |location: &PemLocation, saved: &SavedFile| NewFile {
        target: location.target.clone(),
        bytes: location.bytes.clone(),
        attributes: saved.attributes(),
    };
    let key = copy.key.as_ref().map(|key| new_file(&saved.key, key));
    let mut certificate = new_file(&saved.certificate, &copy.certificate);
    // A run that was killed may have left a link to the key file in the certificate's place.
    if key.as_ref().is_some_and(|key| key.target == certificate.target) {
        certificate.target = saved.certificate.link.clone().unwrap_or(certificate.target);
    }
    FileWrite {
        name: copy.name,
        source: saved.certificate.source.clone(),
        target: saved.certificate.target.clone(),
        leaf: saved.leaf().clone(),
        changes_key: key.is_some(),
        operation: WriteOperation::Replace(key.into_iter().chain([certificate]).collect()),
        reason,
        deadline: None,
    }
}

/// Compares the certificates or, if either cannot be read, the bytes of the files.
fn differs_from_disk(inventory: &Inventory, copy: &SavedCopy) -> bool {
    match (&copy.credential, inventory.certificate(copy.name)) {
        (Ok(saved), Some(stored)) => saved.leaf() != stored.leaf(),
        _ => !copy.equals_file_on_disk,
    }
}

fn usable<'a>(
    inventory: &Inventory,
    copy: &'a SavedCopy,
    now: Timestamp,
) -> Result<&'a Credential, Problem> {
    let saved = match &copy.credential {
        Ok(saved) => saved,
        Err(problem) if problem.code == Code::KeyMismatch => return Err(key_replaced(copy)),
        Err(problem) => return Err(unusable(copy, problem.code, &problem.summary())),
    };
    let has_key_moved = copy.key.as_ref().is_some_and(|key| key.path != saved.key.path);
    if saved.certificate.path != copy.certificate.path || has_key_moved {
        return Err(unusable(
            copy,
            Code::Unreadable,
            "the node keeps that certificate elsewhere now",
        ));
    }
    saved
        .identity
        .check_dates(&copy.source, now)
        .map_err(|problem| problem.with_fix("renew instead: certshift node renew"))?;
    if inventory.issuer_of(saved.leaf()).is_none() {
        return Err(unusable(copy, Code::ChainIncomplete, "it is from none of the node's CAs"));
    }
    Ok(saved)
}

fn key_replaced(copy: &SavedCopy) -> Problem {
    unusable(copy, Code::KeyMismatch, "its key has been replaced since")
}

fn unusable(copy: &SavedCopy, code: Code, reason: &str) -> Problem {
    let fix = "choose another backup, or leave it out with --only";
    Problem::new(code, &copy.source, format!("cannot be restored: {reason}"), fix)
}
