//! `node rollback`: putting a backup's files back.

use certshift_core::{Code, Problem};

use crate::Node;
use crate::change::{self, Change, Conduct, Outcome, Write};
use crate::observe::backup::{Backup, Backups, Restorable};
use crate::observe::inventory::Inventory;

/// Oldest first.
pub fn backups(node: &Node) -> Vec<Backup> {
    Backups::of(node).list()
}

/// Restores the backup `id`, or else the one from before the last renewal; all of it, or `only` the
/// named certificates. If one of those is unfit, nothing is restored.
pub async fn rollback(
    node: &Node,
    id: Option<&str>,
    only: &[String],
    conduct: Conduct<'_>,
) -> Result<Outcome, Problem> {
    let _lock = change::lock(node, conduct)?;
    let (root, inventory, backups) = (&node.root, Inventory::read(node)?, Backups::of(node));
    let slots = &inventory.layout.slots;
    if let Some(unknown) = only.iter().find(|name| slots.iter().all(|slot| slot.name != *name)) {
        let names: Vec<_> = slots.iter().map(|slot| slot.name).collect();
        return Err(Problem::new(
            Code::InvalidConfig,
            unknown,
            "is no certificate of this node",
            format!("choose from {}", names.join(", ")),
        ));
    }
    // Not simply the newest, or repeating a killed rollback would undo it.
    let latest = || backups.list().into_iter().rfind(|backup| backup.index.before == "renew");
    let none = || {
        Problem::new(
            Code::Unreadable,
            backups.path().display(),
            "holds no backup",
            "there is nothing to roll back to",
        )
    };
    let backup = id.map_or_else(|| latest().ok_or_else(none), |id| backups.open(id))?;

    let (mut writes, mut problems) = (Vec::new(), Vec::new());
    let chosen =
        slots.iter().filter(|slot| only.is_empty() || only.iter().any(|name| name == slot.name));
    for slot in chosen.filter(|slot| backup.has_changed(root, &inventory, slot)) {
        match backup.restorable(root, &inventory, slot) {
            Ok(copy) => writes.extend(copy.map(|Restorable { credential, access }| Write {
                slot: slot.clone(),
                leaf: credential.leaf().clone(),
                file: credential.file,
                bytes: credential.bytes,
                access,
                reason: format!("from {}", backup.id),
            })),
            Err(problem) => problems.push(problem),
        }
    }
    if !problems.is_empty() {
        (conduct.say)("nothing was restored");
        return Ok(Outcome { dry_run: conduct.dry_run, problems, ..Outcome::default() });
    }
    let change =
        Change { command: "rollback", writes, problems, source: Some(backup.id), window: None };
    change::carry_out(node, &inventory, change, conduct).await
}
