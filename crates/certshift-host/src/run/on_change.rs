//! A certificate's `on-change` command, run until it has succeeded for the newest files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::gate::Seen;
use certshift_core::record::Record;
use certshift_core::rotation::Consumer;
use certshift_core::{Code, Fingerprint, Problem, text};
use certshift_runtime::Backoff;
use certshift_runtime::record_file;
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::sync::{Notify, oneshot};

use super::Config;
use super::config::Certificate;
use super::disk_state::Site;
use crate::command;

const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));

/// What a folder held when its command began.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Generation {
    leaf: Fingerprint,
    issuer: Option<Fingerprint>,
    trusted: BTreeSet<Fingerprint>,
}

/// Stored, so that a crash after a write still runs the command, and a mere restart does not.
#[derive(Default, Serialize, Deserialize)]
struct Successes {
    succeeded: BTreeMap<String, Generation>,
}

impl Record for Successes {
    const VERSION: u32 = 1;
}

pub(super) struct Commands {
    path: PathBuf,
    base: PathBuf,
    each: Vec<OnChange>,
    /// Wakes the driver when a command ends.
    finished: Arc<Notify>,
}

struct OnChange {
    index: usize,
    certificate: Certificate,
    succeeded: Option<Generation>,
    running: Option<(Generation, oneshot::Receiver<Result<(), String>>)>,
    failure: Option<(Generation, String, Instant)>,
    retries: Backoff,
}

impl Commands {
    pub(super) fn new(config: &Config, finished: Arc<Notify>) -> Self {
        let path = config.state_dir.join("on-change.json");
        // Without the record each command just runs once more.
        let mut record: Successes = record_file::read(&path).ok().flatten().unwrap_or_default();
        let each = config
            .certificates
            .iter()
            .cloned()
            .enumerate()
            .filter(|(_, certificate)| certificate.on_change.is_some());
        let each = each.map(|(index, certificate)| {
            let succeeded = record.succeeded.remove(&certificate.name);
            OnChange {
                index,
                certificate,
                succeeded,
                running: None,
                failure: None,
                retries: RETRIES,
            }
        });
        Self { each: each.collect(), path, base: config.base.clone(), finished }
    }

    /// Notes the commands that have ended, and starts those that are owed.
    pub(super) fn advance(&mut self, site: &Site) -> Result<(), Problem> {
        for command in &mut self.each {
            command.collect();
            if let Some(generation) = command.owed(site) {
                command.start(generation, &self.base, self.finished.clone());
            }
        }
        let succeeded = self
            .each
            .iter()
            .filter_map(|each| Some((each.certificate.name.clone(), each.succeeded.clone()?)));
        let record = Successes { succeeded: succeeded.collect() };
        if record.succeeded.is_empty() { Ok(()) } else { record_file::write(&self.path, &record) }
    }

    /// A command's success declares that its program has reloaded.
    pub(super) fn consumers(&self) -> impl Iterator<Item = Consumer> {
        self.each.iter().map(|command| {
            let name = command.name();
            let failed = |why: &str| Consumer {
                name: name.clone(),
                issuer: Seen::Failed(why.to_owned()),
                trust: Seen::Unused,
            };
            match (&command.failure, command.succeeded.clone()) {
                (Some((_, why, _)), _) => failed(why),
                (None, None) => failed("has not run yet"),
                (None, Some(told)) => {
                    Consumer { name, issuer: Seen::Is(told.issuer), trust: Seen::Is(told.trusted) }
                }
            }
        })
    }

    /// Those that have not yet succeeded for the files as they are.
    pub(super) fn pending(&self, site: &Site) -> impl Iterator<Item = String> {
        self.each
            .iter()
            .filter(|command| command.succeeded != command.generation(site))
            .map(OnChange::name)
    }

    pub(super) fn problems(&self) -> impl Iterator<Item = Problem> {
        let fix = "correct the command or start its program; it is retried, and holds a CA rotation meanwhile";
        self.each.iter().filter_map(move |command| {
            Some(Problem::new(
                Code::ActionFailed,
                command.name(),
                &command.failure.as_ref()?.1,
                fix,
            ))
        })
    }
}

impl OnChange {
    fn name(&self) -> String {
        format!("on-change of {}", self.certificate.name)
    }

    fn generation(&self, site: &Site) -> Option<Generation> {
        let leaf = site.leaf(self.index)?;
        let trusted = site.held.get(self.index)?.bundle.iter().map(|ca| ca.fingerprint()).collect();
        Some(Generation { leaf: leaf.fingerprint(), issuer: site.issuer_of(leaf), trusted })
    }

    fn owed(&self, site: &Site) -> Option<Generation> {
        let generation = self.generation(site).filter(|_| self.running.is_none())?;
        let is_owed = match &self.failure {
            Some((failed_for, _, retry_at)) => {
                *failed_for != generation || Instant::now() >= *retry_at
            }
            None => self.succeeded.as_ref() != Some(&generation),
        };
        is_owed.then_some(generation)
    }

    fn start(&mut self, generation: Generation, base: &Path, finished: Arc<Notify>) {
        let Some((program, arguments)) =
            self.certificate.on_change.as_deref().and_then(<[_]>::split_first)
        else {
            return;
        };
        let mut process =
            Command::new(if program.contains('/') { base.join(program) } else { program.into() });
        process.args(arguments).current_dir(base).env("CERTSHIFT_DIR", &self.certificate.dir);
        let (result, when_finished) = oneshot::channel();
        tokio::spawn(async move {
            let _ = result.send(command::run(process).await);
            finished.notify_one();
        });
        self.running = Some((generation, when_finished));
    }

    fn collect(&mut self) {
        let Some(result) = self.running.as_mut().and_then(|(_, result)| result.try_recv().ok())
        else {
            return;
        };
        let Some((generation, _)) = self.running.take() else { return };
        match result {
            Ok(()) => {
                tracing::info!("{} succeeded", text::printable(&self.name()));
                (self.succeeded, self.failure, self.retries) = (Some(generation), None, RETRIES);
            }
            Err(why) => {
                self.failure = Some((generation, why, Instant::now() + self.retries.pause()))
            }
        }
    }
}
