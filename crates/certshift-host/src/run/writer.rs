//! Carrying out the planner's steps on disk.

use std::sync::Arc;

use certshift_core::rotation::{CaStore, Plan, Step, Transition};
use certshift_core::{Code, Problem, duration, issue, text};
use certshift_runtime::{FolderLock, Heartbeat, durable};
use jiff::Timestamp;

use super::admin::SharedStatus;
use super::certificate_folder::CertificateFolder;
use super::config::Config;
use super::disk_state::DiskState;
use super::state_file;

/// Holds the locks on all of `run`'s folders, and the state as it was last stored.
pub(super) struct Writer {
    lock: Option<FolderLock>,
    folders: Vec<CertificateFolder>,
    store: Option<CaStore>,
    pub(super) status: Arc<SharedStatus>,
    /// Each folder that is written counts as progress, since a slow disk may take long for all.
    pub(super) heartbeat: Heartbeat,
}

impl Writer {
    /// Locks and checks the folders that exist, and writes nothing.
    pub(super) fn claim(config: &Config) -> Result<Self, Problem> {
        let lock = config.state_dir.exists().then(|| lock_state(config)).transpose()?;
        let store = state_file::load(&config.state_dir)?;
        let folders = config
            .certificates
            .iter()
            .map(|certificate| CertificateFolder::claim(&certificate.dir, certificate.key_owner));
        Ok(Self {
            lock,
            folders: folders.collect::<Result<_, _>>()?,
            store,
            status: Arc::default(),
            heartbeat: Heartbeat::start("the main loop"),
        })
    }

    pub(super) fn store(&self) -> Option<&CaStore> {
        self.store.as_ref()
    }

    pub(super) fn read_disk(&mut self, config: &Config) -> DiskState {
        let folders = self.folders.iter_mut().map(CertificateFolder::read);
        DiskState::with_folders(config, self.store.clone(), folders)
    }

    /// Creates the state folder if need be, and rereads the state. If the state was deleted or
    /// damaged, stores it again from memory.
    pub(super) fn ensure_state(&mut self, config: &Config) -> Result<(), Problem> {
        if self.lock.is_none() || !config.state_dir.is_dir() {
            durable::create_folder(&config.state_dir, 0o700)?;
            self.lock = Some(lock_state(config)?);
        }
        match (state_file::load(&config.state_dir), &self.store) {
            // The file wins over memory, because the user may have restored it from a backup.
            (Ok(Some(stored)), _) => self.store = Some(stored),
            (Ok(None), None) => {}
            (Err(problem), None) => return Err(problem),
            (Ok(None) | Err(_), Some(store)) => {
                state_file::save(store, &config.state_dir)?;
                tracing::warn!(
                    "the state was missing or damaged, so it was stored again from memory"
                );
            }
        }
        Ok(())
    }

    /// Applies `plan` and returns its failures. A failure in one folder does not keep the others
    /// from being written.
    pub(super) fn apply(&mut self, config: &Config, disk: &DiskState, plan: &Plan) -> Vec<Problem> {
        let trusted: Vec<_> =
            disk.folders.iter().flat_map(|folder| folder.bundle.clone()).collect();
        match CaStore::after(self.store(), plan, config.policy, &trusted, Timestamp::now()) {
            Ok(Some(next)) => {
                return self.store_transition(config, plan, next).err().into_iter().collect();
            }
            Ok(None) => {}
            Err(problem) => return vec![problem],
        }

        let mut indices = Vec::new();
        for step in &plan.steps {
            if let Step::Publish { bundle: index } | Step::Issue { leaf: index, .. } = step
                && !indices.contains(index)
            {
                indices.push(*index);
            }
        }
        indices
            .into_iter()
            .filter_map(|index| self.write_folder(config, disk, plan, index).err())
            .collect()
    }

    pub(super) fn repair_folders(&mut self) -> Vec<Problem> {
        self.folders.iter_mut().filter_map(|folder| folder.repair().err()).collect()
    }

    fn store_transition(
        &mut self,
        config: &Config,
        plan: &Plan,
        next: Transition,
    ) -> Result<(), Problem> {
        state_file::save(&next.store, &config.state_dir)?;
        certshift_runtime::log_transition(&next, plan);
        self.status.counters.count_phase(plan, &next);
        self.store = Some(next.store);
        Ok(())
    }

    /// Writes the bundle and the leaf of one folder, which change together.
    fn write_folder(
        &mut self,
        config: &Config,
        disk: &DiskState,
        plan: &Plan,
        index: usize,
    ) -> Result<(), Problem> {
        self.heartbeat.beat();
        let Some(store) = &self.store else { return Ok(()) };
        let Some(wanted) = config.certificates.get(index) else { return Ok(()) };
        let Some(current) = disk.folders.get(index) else { return Ok(()) };
        let Some(folder) = self.folders.get_mut(index) else { return Ok(()) };

        let renewal =
            plan.renewal(index).and_then(|(signer, reason)| Some((store.signer(signer)?, reason)));
        let issued = renewal
            .as_ref()
            .map(|(signer, _)| issue::leaf(&wanted.spec, signer, Timestamp::now()))
            .transpose()?;
        let Some(leaf) = issued.as_ref().or(current.leaf.as_ref()) else { return Ok(()) };
        let bundle = store.bundle();
        folder.write(leaf, &bundle)?;

        let name = text::printable(&wanted.name);
        if bundle != current.bundle {
            let names: Vec<_> = bundle.iter().map(|ca| ca.subject().short()).collect();
            tracing::info!("{name}: ca.crt now holds {}", names.join(" and "));
        }
        if let Some((_, reason)) = renewal {
            let leaf = &leaf.certificate;
            let lifetime = duration::format(leaf.validity().lifetime());
            tracing::info!(
                "{name}: new leaf ({leaf}) from {}, good for {lifetime}, because {reason}",
                leaf.issuer().short()
            );
            self.status.counters.count_leaf();
        }
        Ok(())
    }
}

fn lock_state(config: &Config) -> Result<FolderLock, Problem> {
    FolderLock::acquire(&config.state_dir)?.ok_or_else(|| {
        let fix = "stop that one first, or give this one another state-dir";
        Problem::new(
            Code::AlreadyRunning,
            config.state_dir.display(),
            "is in use by another certshift run",
            fix,
        )
    })
}
