//! All that `run` keeps on disk, as read at one moment.

use std::path::PathBuf;

use certshift_core::rotation::CaStore;
use certshift_core::rotation::{
    Authority, Bundle, Consumer, Leaf, Observed, Requests, Soak, StoredLeaf,
};
use certshift_core::{Certificate, Fingerprint, Problem};

use super::certificate_folder::Held;
use super::{Config, request_files};

pub(super) struct Site {
    pub(super) store: Option<CaStore>,
    /// One for each of the configuration's certificates; empty where its folder cannot be used.
    pub(super) held: Vec<Held>,
    pub(super) requests: Vec<(PathBuf, Requests)>,
    pub(super) problems: Vec<Problem>,
}

impl Site {
    pub(super) fn read(config: &Config, store: Option<CaStore>) -> Self {
        let (requests, mut problems) = request_files::read(&config.state_dir);
        let held = config.certificates.iter().map(|certificate| Held::read(&certificate.dir));
        let held = held
            .map(|held| held.map_err(|problem| problems.push(problem)).unwrap_or_default())
            .collect();
        Self { store, held, requests, problems }
    }

    pub(super) fn observed(
        &self,
        config: &Config,
        consumers: Vec<Consumer>,
        soak: Option<Soak>,
    ) -> Observed {
        let each = || config.certificates.iter().zip(&self.held);
        let bundles = each().map(|(wanted, held)| Bundle {
            name: wanted.name.clone(),
            holds: held.bundle.iter().map(Authority::of).collect(),
        });
        let leaves = each().map(|(wanted, held)| Leaf {
            name: wanted.name.clone(),
            lifetime: wanted.spec.lifetime,
            stored: held.leaf.as_ref().map(|leaf| &leaf.certificate).map(|leaf| StoredLeaf {
                id: leaf.fingerprint(),
                issuer: self.issuer_of(leaf).or_else(|| {
                    Some(held.bundle.iter().find(|ca| leaf.is_issued_by(ca))?.fingerprint())
                }),
                validity: leaf.validity(),
                as_specified: wanted.spec.describes(leaf),
            }),
        });
        let mut requests = Requests::default();
        self.requests.iter().for_each(|(_, request)| requests.merge(request));
        let state = self.store.as_ref().map(CaStore::state);
        Observed {
            policy: config.policy,
            state,
            bundles: bundles.collect(),
            leaves: leaves.collect(),
            consumers,
            requests,
            soak,
        }
    }

    pub(super) fn leaf(&self, index: usize) -> Option<&Certificate> {
        Some(&self.held.get(index)?.leaf.as_ref()?.certificate)
    }

    pub(super) fn leaves(&self) -> impl Iterator<Item = &Certificate> {
        (0..self.held.len()).filter_map(|index| self.leaf(index))
    }

    pub(super) fn issuer_of(&self, leaf: &Certificate) -> Option<Fingerprint> {
        self.store.as_ref()?.issuer_of(leaf)
    }

    /// Whether nothing that `request` names is still in use.
    pub(super) fn has_met(&self, request: &Requests) -> bool {
        let mut cas =
            self.store.iter().flat_map(CaStore::all).map(|ca| ca.certificate.fingerprint());
        self.problems.is_empty()
            && !cas.any(|id| request.authorities.contains(&id) || request.compromised.contains(&id))
            && !self.leaves().any(|leaf| request.leaves.contains(&leaf.fingerprint()))
    }
}
