//! Everything that `run` keeps on disk, read at one moment, and its translation for the planner.

use std::time::Duration;

use certshift_core::rotation::{
    self, Authority, Bundle, CaStore, Consumer, Leaf, Now, Observed, Plan, Requests, Soak,
    StoredLeaf,
};
use certshift_core::{Certificate, Fingerprint, Problem};
use jiff::Timestamp;

use super::certificate_folder::FolderContents;
use super::config::{CertificateConfig, Config};
use super::request_files::{self, RequestFile};

pub(super) struct DiskState {
    /// The CAs and the phase, or `None` before the first CA is made.
    pub(super) store: Option<CaStore>,
    /// The folder of each configured certificate, in order. One that cannot be used counts as empty.
    pub(super) folders: Vec<FolderContents>,
    pub(super) request_files: Vec<RequestFile>,
    /// The problems of the folders and requests that could not be read.
    pub(super) problems: Vec<Problem>,
}

impl DiskState {
    pub(super) fn read(config: &Config, store: Option<CaStore>) -> Self {
        let folders = config.certificates.iter().map(|it| FolderContents::read(&it.dir));
        Self::with_folders(config, store, folders)
    }

    /// `contents` has one item for each configured certificate.
    pub(super) fn with_folders(
        config: &Config,
        store: Option<CaStore>,
        contents: impl Iterator<Item = Result<FolderContents, Problem>>,
    ) -> Self {
        let (request_files, mut problems) = request_files::read_all(&config.state_dir);
        let mut folders = Vec::new();
        for folder in contents {
            folders.push(folder.unwrap_or_else(|problem| {
                problems.push(problem);
                FolderContents::default()
            }));
        }
        Self { store, folders, request_files, problems }
    }

    /// Builds the planner's input.
    pub(super) fn observed(
        &self,
        config: &Config,
        consumers: Vec<Consumer>,
        soak: Option<Soak>,
    ) -> Observed {
        let folders = || config.certificates.iter().zip(&self.folders);
        let bundles = folders().map(|(wanted, folder)| Bundle {
            name: wanted.name.clone(),
            holds: folder.bundle.iter().map(Authority::of).collect(),
        });
        let leaves = folders().map(|(wanted, folder)| Leaf {
            name: wanted.name.clone(),
            lifetime: wanted.spec.lifetime,
            stored: self.stored_leaf(wanted, folder),
        });
        let mut requests = Requests::default();
        for file in &self.request_files {
            requests.merge(&file.requests);
        }
        Observed {
            policy: config.policy,
            state: self.store.as_ref().map(CaStore::state),
            bundles: bundles.collect(),
            leaves: leaves.collect(),
            consumers,
            requests,
            soak,
            needs_fresh_evidence: false,
            is_clock_confirmed: false,
        }
    }

    /// Plans as a process other than `run` must, which knows nothing of the consumers or the soak.
    pub(super) fn plan_without_consumers(&self, config: &Config) -> Plan {
        let now = Now { wall: Timestamp::now(), monotonic: Duration::ZERO };
        rotation::plan(&self.observed(config, Vec::new(), None), now)
    }

    /// The leaf of the configured certificate at `index`, if its folder has a usable one.
    pub(super) fn leaf(&self, index: usize) -> Option<&Certificate> {
        Some(&self.folders.get(index)?.leaf.as_ref()?.certificate)
    }

    pub(super) fn leaves(&self) -> impl Iterator<Item = &Certificate> {
        (0..self.folders.len()).filter_map(|index| self.leaf(index))
    }

    /// The stored CA that signed `leaf`, if there is one.
    pub(super) fn issuer_of(&self, leaf: &Certificate) -> Option<Fingerprint> {
        self.store.as_ref()?.issuer_of(leaf)
    }

    /// Whether every certificate that `requests` names has been replaced.
    pub(super) fn has_fulfilled(&self, requests: &Requests) -> bool {
        let mut cas =
            self.store.iter().flat_map(CaStore::all).map(|ca| ca.certificate.fingerprint());
        let names_a_ca =
            cas.any(|id| requests.authorities.contains(&id) || requests.compromised.contains(&id));
        let names_a_leaf = self.leaves().any(|leaf| requests.leaves.contains(&leaf.fingerprint()));
        self.problems.is_empty() && !names_a_ca && !names_a_leaf
    }

    fn stored_leaf(
        &self,
        wanted: &CertificateConfig,
        folder: &FolderContents,
    ) -> Option<StoredLeaf> {
        let leaf = &folder.leaf.as_ref()?.certificate;
        let issuer_in_bundle =
            || folder.bundle.iter().find(|ca| leaf.is_issued_by(ca)).map(Certificate::fingerprint);
        Some(StoredLeaf {
            id: leaf.fingerprint(),
            issuer: self.issuer_of(leaf).or_else(issuer_in_bundle),
            validity: leaf.validity(),
            as_specified: wanted.spec.describes(leaf),
        })
    }
}
