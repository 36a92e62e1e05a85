//! `node renew`: which certificates are due, and their successors.

use std::time::Duration;

use certshift_core::{Code, Problem, Severity, duration, issue};
use certshift_runtime::durable::FileAttributes;
use jiff::Timestamp;

use crate::change::{self, Change, Conduct, Outcome, Write};
use crate::observe::credential::Credential;
use crate::observe::inventory::{Inventory, Item, REPLACE_THE_CA};
use crate::observe::layout::Keeper;
use crate::{Node, Root};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// With 90 days left, or a third of its life if that is less.
    ByDefault,
    Within(Duration),
    /// The same for files, while the API server's loopback certificate is due by default. A window
    /// as long as its life would have each run restart the API server.
    FilesWithin(Duration),
    All,
}

pub async fn renew(
    node: &Node,
    due: Due,
    lifetime: Duration,
    conduct: Conduct<'_>,
) -> Result<Outcome, Problem> {
    let _lock = change::lock(node, conduct)?;
    let inventory = Inventory::read(node)?;
    let change = plan(&node.root, &inventory, due, lifetime, Timestamp::now());
    change::carry_out(node, &inventory, change, conduct).await
}

fn plan(
    root: &Root,
    inventory: &Inventory,
    due: Due,
    lifetime: Duration,
    now: Timestamp,
) -> Change {
    let mut writes = Vec::new();
    // One CA's fault is told once, with all that it holds back.
    let mut held_back: Vec<(Problem, Vec<&str>)> = Vec::new();
    for item in &inventory.items {
        let Some(reason) = reason(item, due, now) else { continue };
        match successor(root, inventory, item, reason, (due, lifetime), now) {
            Ok(write) => writes.extend(write),
            Err(problem) => match held_back.iter_mut().find(|(known, _)| *known == problem) {
                Some((_, names)) => names.push(item.slot.name),
                None => held_back.push((problem, vec![item.slot.name])),
            },
        }
    }
    let problems = held_back.into_iter().map(|(problem, names)| {
        let message = format!("{}, so {} cannot be renewed", problem.message, names.join(", "));
        Problem { message, severity: Severity::Error, ..problem }
    });
    let window = if let Due::Within(window) = due { Some(window) } else { None };
    Change { command: "renew", writes, problems: problems.collect(), source: None, window }
}

fn reason(item: &Item, due: Due, now: Timestamp) -> Option<String> {
    let validity = item.credential.leaf().validity();
    let (window, all) = match (item.slot.keeper, due) {
        (Keeper::KubeletServing, _) => return None,
        (Keeper::Administrator, Due::Within(window) | Due::FilesWithin(window)) => (window, false),
        (Keeper::Administrator, Due::All) => (item.window(), true),
        (Keeper::Administrator, Due::ByDefault) | (Keeper::Kubelet, _) => (item.window(), false),
    };
    let left = duration::between(now, validity.not_after);
    let checks = [
        (
            validity.is_expired(now),
            format!("it expired {}", duration::relative(validity.not_after, now)),
        ),
        // By default that is only reported, since it is most likely this clock that is wrong.
        (all && !validity.contains(now), "it was not valid yet".to_owned()),
        (
            all || left < window,
            format!("it had {} left", duration::format(Duration::from_secs(left.as_secs()))),
        ),
    ];
    checks.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason)
}

/// `None` if a renewal would gain nothing.
fn successor(
    root: &Root,
    inventory: &Inventory,
    item: &Item,
    mut reason: String,
    (due, lifetime): (Due, Duration),
    now: Timestamp,
) -> Result<Option<Write>, Problem> {
    let (signer, old) = (inventory.signer_for(item, now)?, item.credential.leaf());
    let wanted = duration::after(now, lifetime);
    let limit = inventory.issuers_end(item).filter(|limit| *limit < wanted);
    let whole_now = duration::whole_second(now);
    let leaf = issue::renew(
        old,
        &signer,
        limit.map_or(lifetime, |limit| duration::between(whole_now, limit)),
        now,
    )?;

    // kubeadm never renews an external etcd's client, which may have been made to last a century.
    let is_foreign =
        item.slot.name == "apiserver-etcd-client" && inventory.item("etcd-server").is_none();
    if (due != Due::All || is_foreign)
        && old.validity().contains(now)
        && leaf.validity().not_after <= old.validity().not_after
    {
        let (Some(limit), Some((authority, _))) = (limit, inventory.issuer_of(old)) else {
            return Ok(None);
        };
        let message = format!(
            "ends {} at {limit}, which no leaf may outlive",
            duration::relative(limit, now)
        );
        return Err(Problem::new(Code::Expiring, &authority.source, message, REPLACE_THE_CA));
    }
    if limit.is_some() {
        reason += ", and now ends with its CA";
    }
    let (file, bytes) = (item.credential.file.clone(), item.credential.with_leaf(root, &leaf)?);
    // Where one file holds two editions for a key, the reader takes the one that ends last.
    let read_back = Credential::read_as_if(root, &item.slot, &file, &bytes)?;
    if *read_back.leaf() != leaf {
        return Err(Problem::new(
            Code::Unreadable,
            &item.source,
            "holds a second certificate for its key",
            "remove the one that is not in use",
        ));
    }
    Ok(Some(Write {
        slot: item.slot.clone(),
        file,
        bytes,
        leaf,
        access: FileAttributes::PRIVATE,
        reason,
    }))
}
