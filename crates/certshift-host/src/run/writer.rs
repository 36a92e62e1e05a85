//! Carrying out the planner's steps.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use certshift_core::issue::{self, Issued};
use certshift_core::rotation::{Authority, Phase, Plan, Step};
use certshift_core::{Code, Fingerprint, Problem, duration, text};
use certshift_ops::{Lock, durable};
use jiff::Timestamp;

use super::Config;
use super::folder::Folder;
use super::report::Published;
use super::site::Site;
use super::store::{Ca, Store};

/// Holds the locks, and the state as it was last stored.
pub(super) struct Writer {
    lock: Option<Lock>,
    folders: Vec<Folder>,
    pub(super) store: Option<Store>,
    pub(super) published: Arc<Published>,
}

impl Writer {
    /// Locks and checks whatever exists, and writes nothing.
    pub(super) fn claim(config: &Config) -> Result<Self, Problem> {
        let lock = config.state_dir.exists().then(|| lock_state(config)).transpose()?;
        let store = Store::load(&config.state_dir)?;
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
        match (Store::load(&config.state_dir), &self.store) {
            // Perhaps put there by its owner, from a backup.
            (Ok(Some(stored)), _) => self.store = Some(stored),
            (Ok(None), None) => {}
            (Err(problem), None) => return Err(problem),
            (Ok(None) | Err(_), Some(store)) => {
                store.save(&config.state_dir)?;
                tracing::warn!(
                    "the state was missing or damaged, so it was stored again from memory"
                );
            }
        }
        Ok(())
    }

    /// One folder's failure does not keep the others from being written.
    pub(super) fn apply(&mut self, config: &Config, site: &Site, plan: &Plan) -> Vec<Problem> {
        let mut folders = Vec::new();
        for step in &plan.steps {
            match step {
                Step::NewAuthority { phase, previous } => {
                    let newest = issue::authority(config.policy.lifetime, Timestamp::now());
                    let stored = newest.and_then(|newest| {
                        self.store_phase(config, site, plan, *phase, Some(newest), previous)
                    });
                    return stored.err().into_iter().collect();
                }
                Step::Advance(state) => {
                    return self
                        .store_phase(config, site, plan, state.phase, None, &state.previous)
                        .err()
                        .into_iter()
                        .collect();
                }
                Step::Publish { bundle: index } | Step::Issue { leaf: index, .. }
                    if !folders.contains(index) =>
                {
                    folders.push(*index)
                }
                Step::Publish { .. } | Step::Issue { .. } => {}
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
        site: &Site,
        plan: &Plan,
        phase: Phase,
        made: Option<Issued>,
        previous: &[Authority],
    ) -> Result<(), Problem> {
        let kept = |old: &Authority| {
            let known = self.store.as_ref().and_then(|store| store.find(old.id)).cloned();
            let mut published = site.held.iter().flat_map(|held| &held.bundle);
            let adopted = || {
                published
                    .find(|ca| ca.fingerprint() == old.id)
                    .map(|ca| Ca { certificate: ca.clone(), key: None })
            };
            known.or_else(adopted).map(|ca| Ca { key: ca.key.filter(|_| old.has_key), ..ca })
        };
        let is_new = made.is_some();
        let made = made.map(|Issued { certificate, key }| Ca { certificate, key: Some(key) });
        let Some(newest) = made.or_else(|| Some(self.store.as_ref()?.newest.clone())) else {
            return Ok(());
        };
        let since = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
        let store =
            Store { phase, since, newest, previous: previous.iter().filter_map(kept).collect() };
        store.save(&config.state_dir)?;

        let ca = &store.newest.certificate;
        let line = if is_new {
            let life = duration::format(ca.validity().lifetime());
            format!(
                "{phase}: made {}, good for {life}, because {}",
                ca.subject().short(),
                text::printable(&plan.reason)
            )
        } else {
            format!("{phase}: {}", text::printable(&plan.reason))
        };
        let is_unknown =
            |old: &Authority| self.store.as_ref().is_none_or(|known| known.find(old.id).is_none());
        let is_adoption = previous.iter().any(is_unknown);
        if plan.short_cut {
            tracing::warn!(
                code = Code::ShortCut.as_str(),
                "{line}; consumers that lag will fail handshakes until they reload"
            );
        } else if is_adoption
            || self.store.as_ref().is_some_and(|old| is_new && old.newest.key.is_none())
        {
            tracing::warn!("{line}");
        } else {
            tracing::info!("{line}");
        }
        self.published.short_cuts.fetch_add(plan.short_cut.into(), Relaxed);
        self.published.authorities_issued.fetch_add(is_new.into(), Relaxed);
        self.store = Some(store);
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
            renewal(plan, index).and_then(|(signer, reason)| Some((store.signer(signer)?, reason)));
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
            self.published.leaves_issued.fetch_add(1, Relaxed);
        }
        Ok(())
    }
}

fn renewal(plan: &Plan, index: usize) -> Option<(Fingerprint, &'static str)> {
    plan.steps.iter().find_map(|step| match step {
        Step::Issue { leaf, signer, reason } if *leaf == index => Some((*signer, *reason)),
        _ => None,
    })
}

fn lock_state(config: &Config) -> Result<Lock, Problem> {
    Lock::acquire(&config.state_dir)?.ok_or_else(|| {
        let fix = "stop that one first, or give this one another state-dir";
        Problem::new(
            Code::AlreadyRunning,
            config.state_dir.display(),
            "is in use by another certshift run",
            fix,
        )
    })
}
