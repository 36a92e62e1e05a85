//! Running each certificate's `on-change` command until it has succeeded for the newest files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::gate::{Basis, Inferred, Seen};
use certshift_core::record::Record;
use certshift_core::rotation::Consumer;
use certshift_core::{Certificate, Code, Fingerprint, Problem, text};
use certshift_runtime::{Backoff, record_file};
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::sync::{Notify, Semaphore, oneshot};

use super::config::{CertificateConfig, Config};
use super::disk_state::DiskState;
use super::state_dir::on_change_file;
use crate::command;

const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// Each command takes a process and several file descriptors. The others wait in line.
const MAX_RUNNING: usize = 32;
/// Commands that keep hanging must leave room for those that work.
const MAX_RETRYING: usize = 16;

pub(super) struct OnChangeCommands {
    record_path: PathBuf,
    working_dir: PathBuf,
    commands: Vec<OnChangeCommand>,
    /// Wakes the reconciler when a command ends.
    finished: Arc<Notify>,
    permits: Arc<CommandPermits>,
}

impl OnChangeCommands {
    pub(super) fn new(config: &Config, finished: Arc<Notify>) -> Self {
        let record_path = on_change_file(&config.state_dir);
        // If the record cannot be read, each command just runs once more.
        let mut record: SuccessRecord =
            record_file::read(&record_path).ok().flatten().unwrap_or_default();
        let commands = config
            .certificates
            .iter()
            .enumerate()
            .filter(|(_, certificate)| certificate.on_change.is_some())
            .map(|(certificate_index, certificate)| OnChangeCommand {
                certificate_index,
                certificate: certificate.clone(),
                succeeded: record.succeeded.remove(&certificate.name),
                running: None,
                failed: None,
                backoff: RETRY_BACKOFF,
            })
            .collect();
        let permits = Arc::new(CommandPermits {
            running: Semaphore::new(MAX_RUNNING),
            retrying: Semaphore::new(MAX_RETRYING),
        });
        Self { record_path, working_dir: config.config_dir.clone(), commands, finished, permits }
    }

    /// Collects the commands that have ended, starts those that are due, and stores the successes.
    pub(super) fn advance(&mut self, disk: &DiskState) -> Result<(), Problem> {
        let mut record = SuccessRecord::default();
        for command in &mut self.commands {
            command.collect_result();
            if let Some(revision) = command.revision_to_run_for(disk) {
                command.start(
                    revision,
                    &self.working_dir,
                    self.permits.clone(),
                    self.finished.clone(),
                );
            }
            if let Some(revision) = &command.succeeded {
                record.succeeded.insert(command.certificate.name.clone(), revision.clone());
            }
        }
        if record.succeeded.is_empty() {
            return Ok(());
        }
        record_file::write(&self.record_path, &record)
    }

    /// Returns each command as a consumer for the planner.
    pub(super) fn observed(&self) -> impl Iterator<Item = Consumer> {
        self.commands.iter().map(OnChangeCommand::observed)
    }

    /// Returns the names of the commands that have not yet succeeded for the files on disk.
    pub(super) fn pending(&self, disk: &DiskState) -> impl Iterator<Item = String> {
        self.commands
            .iter()
            .filter(|command| command.succeeded != command.revision_on(disk))
            .map(OnChangeCommand::name)
    }

    pub(super) fn problems(&self) -> impl Iterator<Item = Problem> {
        let fix = "correct the command or start its program; it is retried, and holds a CA rotation meanwhile";
        self.commands.iter().filter_map(move |command| {
            let failed = command.failed.as_ref()?;
            Some(Problem::new(Code::ActionFailed, command.name(), &failed.cause, fix))
        })
    }
}

struct CommandPermits {
    running: Semaphore,
    retrying: Semaphore,
}

struct OnChangeCommand {
    certificate_index: usize,
    certificate: CertificateConfig,
    /// The revision for which the command last succeeded.
    succeeded: Option<FolderRevision>,
    running: Option<RunningAttempt>,
    /// The last attempt that ended, if it failed.
    failed: Option<FailedAttempt>,
    backoff: Backoff,
}

struct RunningAttempt {
    revision: FolderRevision,
    result: oneshot::Receiver<Result<(), String>>,
}

struct FailedAttempt {
    revision: FolderRevision,
    cause: String,
    retry_at: Instant,
}

impl OnChangeCommand {
    fn name(&self) -> String {
        format!("on-change of {}", self.certificate.name)
    }

    /// A command's success declares that its program has loaded the files.
    fn observed(&self) -> Consumer {
        let (issuer, trust) = match (&self.failed, &self.succeeded) {
            (Some(failed), _) => (Seen::Failed(failed.cause.clone()), Seen::Unused),
            (None, None) => (Seen::Failed("has not run yet".to_owned()), Seen::Unused),
            (None, Some(loaded)) => (Seen::Is(loaded.issuer), Seen::Is(loaded.trusted.clone())),
        };
        Consumer {
            inferred_issuer: Some(Inferred { basis: Basis::Declared, state: issuer }),
            inferred_trust: Some(Inferred { basis: Basis::Declared, state: trust }),
            ..Consumer::named(self.name())
        }
    }

    fn revision_on(&self, disk: &DiskState) -> Option<FolderRevision> {
        let leaf = disk.leaf(self.certificate_index)?;
        let bundle = &disk.folders.get(self.certificate_index)?.bundle;
        Some(FolderRevision {
            leaf: leaf.fingerprint(),
            issuer: disk.issuer_of(leaf),
            trusted: bundle.iter().map(Certificate::fingerprint).collect(),
        })
    }

    /// Returns the revision on disk, if the command should start for it now.
    fn revision_to_run_for(&self, disk: &DiskState) -> Option<FolderRevision> {
        if self.running.is_some() {
            return None;
        }
        let revision = self.revision_on(disk)?;
        let is_due = match &self.failed {
            Some(failed) => failed.revision != revision || Instant::now() >= failed.retry_at,
            None => self.succeeded.as_ref() != Some(&revision),
        };
        is_due.then_some(revision)
    }

    fn start(
        &mut self,
        revision: FolderRevision,
        working_dir: &Path,
        permits: Arc<CommandPermits>,
        finished: Arc<Notify>,
    ) {
        let Some([program, arguments @ ..]) = self.certificate.on_change.as_deref() else { return };
        let program =
            if program.contains('/') { working_dir.join(program) } else { program.into() };
        let mut process = Command::new(program);
        process
            .args(arguments)
            .current_dir(working_dir)
            .env("CERTSHIFT_DIR", &self.certificate.dir);

        let (sender, result) = oneshot::channel();
        let is_retry = self.failed.is_some();
        tokio::spawn(async move {
            let _retry = if is_retry { Some(permits.retrying.acquire().await) } else { None };
            let _permit = permits.running.acquire().await;
            let _ = sender.send(command::run(process).await);
            finished.notify_one();
        });
        self.running = Some(RunningAttempt { revision, result });
    }

    fn collect_result(&mut self) {
        let Some(attempt) = &mut self.running else { return };
        let Ok(result) = attempt.result.try_recv() else { return };
        let revision = attempt.revision.clone();
        self.running = None;
        match result {
            Ok(()) => {
                tracing::info!("{} succeeded", text::printable(&self.name()));
                self.succeeded = Some(revision);
                self.failed = None;
                self.backoff = RETRY_BACKOFF;
            }
            Err(cause) => {
                let retry_at = Instant::now() + self.backoff.pause();
                self.failed = Some(FailedAttempt { revision, cause, retry_at });
            }
        }
    }
}

/// What a certificate's folder held when its command started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct FolderRevision {
    leaf: Fingerprint,
    issuer: Option<Fingerprint>,
    trusted: BTreeSet<Fingerprint>,
}

/// The last success of each command, by certificate name. It is stored so that a command still runs
/// after a crash that followed a write, but does not run after a mere restart.
#[derive(Default, Serialize, Deserialize)]
struct SuccessRecord {
    succeeded: BTreeMap<String, FolderRevision>,
}

impl Record for SuccessRecord {
    const VERSION: u32 = 1;
}
