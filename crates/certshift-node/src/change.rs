//! The careful way that both `renew` and `rollback` change a node.

use std::path::{Path, PathBuf};
use std::time::Duration;

use certshift_core::CertificateSummary;
use certshift_core::{Certificate, Code, Problem, Severity, duration};
use certshift_runtime::FolderLock;
use certshift_runtime::durable::{self, FileAttributes};
use jiff::Timestamp;
use serde::Serialize;
use zeroize::Zeroizing;

use crate::observe::backup::Backups;
use crate::observe::inventory::Inventory;
use crate::observe::layout::{KUBERNETES, Keeper, Slot};
use crate::plan::restarts::RECOVERED_SUFFIX;
use crate::{Node, Root, check};

/// How to go about a change.
#[derive(Clone, Copy)]
pub struct Conduct<'a> {
    pub dry_run: bool,
    pub allow_api_restart: bool,
    /// For each component to come back.
    pub timeout: Duration,
    /// Told each step, as a line for a person.
    pub say: &'a dyn Fn(&str),
}

#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    pub dry_run: bool,
    pub backup: Option<PathBuf>,
    pub changed: Vec<Changed>,
    pub restarted: Vec<String>,
    /// What was seen to work afterwards.
    pub verified: Vec<String>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Serialize)]
pub struct Changed {
    pub name: &'static str,
    #[serde(flatten)]
    pub certificate: CertificateSummary,
}

impl Outcome {
    /// Warnings are about things beside the job, such as a copy of admin.conf.
    pub fn has_failed(&self) -> bool {
        self.problems.iter().any(|problem| problem.severity == Severity::Error)
    }
}

pub(crate) struct Change {
    /// `renew` or `rollback`.
    pub(crate) command: &'static str,
    pub(crate) writes: Vec<Write>,
    /// What should have been changed, and cannot be.
    pub(crate) problems: Vec<Problem>,
    /// The backup that is being restored.
    pub(crate) source: Option<String>,
    /// How near its end the API server's loopback certificate is due, if not by default.
    pub(crate) window: Option<Duration>,
}

/// One file's new content, which has been read back and found good.
pub(crate) struct Write {
    pub(crate) slot: Slot,
    pub(crate) file: PathBuf,
    pub(crate) bytes: Zeroizing<Vec<u8>>,
    pub(crate) leaf: Certificate,
    /// For a file that is missing. One that exists keeps its own.
    pub(crate) access: FileAttributes,
    pub(crate) reason: String,
}

/// One run at a time. A dry run changes nothing, so it needs no lock.
pub(crate) fn lock(node: &Node, conduct: Conduct<'_>) -> Result<Option<FolderLock>, Problem> {
    let folder = node.root.real(Path::new(KUBERNETES));
    if conduct.dry_run || !folder.is_dir() {
        return Ok(None);
    }
    let taken = || {
        Problem::new(
            Code::AlreadyRunning,
            folder.display(),
            "is being changed by another certshift",
            "wait until that one ends",
        )
    };
    FolderLock::acquire(&folder)?.ok_or_else(taken).map(Some)
}

pub(crate) async fn carry_out(
    node: &Node,
    inventory: &Inventory,
    change: Change,
    conduct: Conduct<'_>,
) -> Result<Outcome, Problem> {
    let Change { command, writes, problems, source, window } = change;
    let (root, say) = (&node.root, conduct.say);
    let mut outcome = Outcome { dry_run: conduct.dry_run, problems, ..Outcome::default() };
    if node.is_live && writes.iter().any(|write| write.slot.name == "apiserver-kubelet-client") {
        say(
            "note: open `kubectl exec` and `kubectl logs -f` streams through this API server will be cut once",
        );
    }

    let backups = Backups::of(node);
    if !writes.is_empty() && conduct.dry_run {
        say(&format!("would back up to {}", backups.path().display()));
    } else if !writes.is_empty() {
        refuse_among_manifests(root, inventory, backups.path())?;
        let backup = backups.take(root, inventory, command, source.as_deref())?;
        say(&format!("backed up to {}", backup.path.display()));
        outcome.backup = Some(backup.path);
    }
    for write in &writes {
        if let Err(problem) = if conduct.dry_run { Ok(()) } else { write.perform(root) } {
            outcome.problems.push(problem);
            continue;
        }
        let verb = match (command, conduct.dry_run) {
            ("renew", true) => "would renew",
            ("renew", false) => "renewed",
            (_, true) => "would restore",
            (_, false) => "restored",
        };
        let end = write.leaf.validity().not_after;
        say(&format!(
            "{verb} {}: {}; expires {} at {end}",
            write.slot.name,
            write.reason,
            duration::relative(end, Timestamp::now())
        ));
        outcome.changed.push(Changed {
            name: write.slot.name,
            certificate: CertificateSummary::new(root.show(&write.file), &write.leaf),
        });
    }
    if writes.is_empty() {
        say(&format!("no file to {}", if command == "renew" { "renew" } else { "restore" }));
    }

    let after = Inventory::read(node)?;
    match (node.is_live, conduct.dry_run) {
        (true, true) => {
            check::live::foresee(root, &after, &writes, window, conduct, &mut outcome).await
        }
        (true, false) => {
            crate::apply::restart_and_verify::settle(root, &after, window, conduct, &mut outcome)
                .await
        }
        (false, _) if writes.is_empty() => {}
        (false, _) => say(
            "no process was touched: once the node runs, `certshift node renew` there restarts what needs it",
        ),
    }
    // Of a dry run's files, those that it would replace are no problem.
    let is_replaced = |problem: &Problem| {
        conduct.dry_run
            && outcome.changed.iter().any(|changed| changed.certificate.source == problem.source)
    };
    let left: Vec<_> = check::files::of_files(node, &after, None)
        .problems
        .into_iter()
        .filter(|problem| !is_replaced(problem))
        .collect();
    left.into_iter().for_each(|problem| problem.add_if_new(&mut outcome.problems));
    outcome.problems.sort_by_key(|problem| problem.severity);
    Ok(outcome)
}

impl Write {
    fn perform(&self, root: &Root) -> Result<(), Problem> {
        let (real, entry) = (root.real(&self.file), root.entry(&self.file));
        let access = real.metadata().map_or(self.access, |metadata| FileAttributes::of(&metadata));
        let written = if self.slot.keeper == Keeper::Kubelet && entry.is_symlink() {
            // As the kubelet does it: a new file, and the link moved to it.
            let name = format!(
                "kubelet-client-{}{RECOVERED_SUFFIX}",
                Timestamp::now().strftime("%Y-%m-%d-%H-%M-%S")
            );
            durable::replace(&entry.with_file_name(&name), &self.bytes, access)
                .and_then(|()| durable::replace_link(&entry, Path::new(&name)))
        } else {
            durable::replace(&real, &self.bytes, access)
        };
        written.map_err(|problem| Problem { source: root.show(&self.file), ..problem })
    }
}

fn refuse_among_manifests(
    root: &Root,
    inventory: &Inventory,
    backups: &Path,
) -> Result<(), Problem> {
    let absolute = |path: &Path| std::path::absolute(path).unwrap_or_default();
    if absolute(backups).starts_with(absolute(&root.real(&inventory.layout.manifests))) {
        return Err(Problem::new(
            Code::InvalidConfig,
            backups.display(),
            "is inside the manifests folder",
            "choose another --backup-dir",
        ));
    }
    Ok(())
}
