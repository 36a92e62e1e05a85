//! Carrying out the planner's steps.

use std::sync::Arc;

use certshift_core::issue;
use certshift_core::rotation::CaStore;
use certshift_core::rotation::Transition;
use certshift_core::rotation::{Plan, Step};
use certshift_core::{Code, Problem, duration, text};
use certshift_runtime::FolderLock;
use certshift_runtime::durable;
use jiff::Timestamp;

use super::Config;
use super::certificate_folder::Folder;
use super::disk_state::Site;
use super::report::Published;
use super::state_file;

/// Holds the locks, and the state as it was last stored.
pub(super) struct Writer {
    lock: Option<FolderLock>,
    folders: Vec<Folder>,
    pub(super) store: Option<CaStore>,
    pub(super) published: Arc<Published>,
}

impl Writer {
    /// Locks and checks whatever exists, and writes nothing.
    pub(super) fn claim(config: &Config) -> Result<Self, Problem> {
        let lock = config.state_dir.exists().then(|| lock_state(config)).transpose()?;
        let store = state_file::load(&config.state_dir)?;
        let folders = config
            .certificates
            .iter()
            .map(|certificate| Folder::claim(&certificate.dir, certificate.key_owner));
        Ok(Self {
            lock,
            folders: folders.collect::<Result<_, _>>()?,
            store,
            published: Arc::default(),
        })
    }

    /// Makes the state folder if need be, and stores the state again if something has spoiled it.
    pub(super) fn secure_state(&mut self, config: &Config) -> Result<(), Problem> {
        if self.lock.is_none() || !config.state_dir.is_dir() {
            durable::create_folder(&config.state_dir, 0o700)?;
            self.lock = Some(lock_state(config)?);
        }
        match (state_file::load(&config.state_dir), &self.store) {
            // Perhaps put there by its owner, from a backup.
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

    /// One folder's failure does not keep the others from being written.
    pub(super) fn apply(&mut self, config: &Config, site: &Site, plan: &Plan) -> Vec<Problem> {
        let published: Vec<_> = site.held.iter().flat_map(|held| held.bundle.clone()).collect();
        match CaStore::after(self.store.as_ref(), plan, config.policy, &published, Timestamp::now())
        {
            Ok(Some(next)) => {
                return self.store_phase(config, plan, next).err().into_iter().collect();
            }
            Ok(None) => {}
            Err(problem) => return vec![problem],
        }
        let mut folders = Vec::new();
        for step in &plan.steps {
            if let Step::Publish { bundle: index } | Step::Issue { leaf: index, .. } = step
                && !folders.contains(index)
            {
                folders.push(*index);
            }
        }
        folders
            .into_iter()
            .filter_map(|index| self.write_folder(config, site, plan, index).err())
            .collect()
    }

    pub(super) fn tidy(&mut self) -> Vec<Problem> {
        self.folders.iter_mut().filter_map(|folder| folder.tidy().err()).collect()
    }

    fn store_phase(
        &mut self,
        config: &Config,
        plan: &Plan,
        next: Transition,
    ) -> Result<(), Problem> {
        state_file::save(&next.store, &config.state_dir)?;
        certshift_runtime::log_transition(&next, plan);
        self.published.counters.count_phase(plan, &next);
        self.store = Some(next.store);
        Ok(())
    }

    /// The bundle and the leaf of one folder switch together.
    fn write_folder(
        &mut self,
        config: &Config,
        site: &Site,
        plan: &Plan,
        index: usize,
    ) -> Result<(), Problem> {
        let parts = (
            &self.store,
            config.certificates.get(index),
            site.held.get(index),
            self.folders.get_mut(index),
        );
        let (Some(store), Some(wanted), Some(held), Some(folder)) = parts else { return Ok(()) };
        let renewal =
            plan.renewal(index).and_then(|(signer, reason)| Some((store.signer(signer)?, reason)));
        let issued = renewal
            .as_ref()
            .map(|(signer, _)| issue::leaf(&wanted.spec, signer, Timestamp::now()))
            .transpose()?;
        let Some(leaf) = issued.as_ref().or(held.leaf.as_ref()) else { return Ok(()) };
        let bundle = store.bundle();
        folder.write(leaf, &bundle)?;

        let name = text::printable(&wanted.name);
        if bundle != held.bundle {
            let names: Vec<_> = bundle.iter().map(|ca| ca.subject().short()).collect();
            tracing::info!("{name}: ca.crt now holds {}", names.join(" and "));
        }
        if let Some((_, reason)) = renewal {
            let (leaf, life) =
                (&leaf.certificate, duration::format(leaf.certificate.validity().lifetime()));
            tracing::info!(
                "{name}: new leaf ({leaf}) from {}, good for {life}, because {reason}",
                leaf.issuer().short()
            );
            self.published.counters.count_leaf();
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
