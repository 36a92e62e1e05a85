//! One node: its files, its processes, its Pod's volume and what its agent has in memory.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use certshift_core::PublicKey;
use certshift_core::issue::Issued;
use jiff::Timestamp;
use tempfile::TempDir;

use super::report::Report;
use super::snapshot::Snapshot;
use super::tree::{self, CLUSTER_CA, CLUSTER_CA_KEY, Pki};
use super::verifier::{Pem, Verifier};
use crate::names::Component;
use crate::node::KubeadmNode;
use crate::observe::arguments::Arguments;
use crate::observe::rotation::observation::RotationObservation;
use crate::root::NodeRoot;
use crate::rotation::journal::Journal;

pub(super) const WORKER: &str = "worker";

pub(super) struct Node {
    pub(super) name: &'static str,
    folder: TempDir,
    pub(super) disk: Rc<Snapshot>,
    /// This is empty while the node is switched off.
    pub(super) processes: Vec<Process>,
    pub(super) volume: Option<Volume>,
    /// The chains that kubeadm has stripped, and that the agent has had no chance to repair.
    pub(super) stripped: Vec<usize>,
    pub(super) journal: Option<Journal>,
    pub(super) report: Option<Report>,
    /// The agent's last observation, for as long as no file has changed.
    observation: Option<RotationObservation>,
}

pub(super) struct Process {
    pub(super) component: Component,
    pub(super) started: Timestamp,
    pub(super) arguments: Arguments,
    /// The files as they were when it started.
    pub(super) loaded: Rc<Snapshot>,
}

/// The projected volume of a Pod.
pub(super) struct Volume {
    pub(super) cas: Rc<Pem>,
    pub(super) token_signer: PublicKey,
}

impl Node {
    pub(super) fn new(name: &'static str, pki: &Pki, verifier: &Verifier) -> Self {
        // Every write is synced, which costs nothing in memory.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        match name {
            WORKER => pki.write_worker(folder.path(), name),
            _ => pki.write_control_plane(folder.path(), name),
        }
        let mut node = Self {
            name,
            disk: Rc::new(Snapshot::read(folder.path(), verifier)),
            folder,
            processes: Vec::new(),
            volume: None,
            stripped: Vec::new(),
            journal: None,
            report: None,
            observation: None,
        };
        node.start(&node.components());
        node
    }

    pub(super) fn root(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn kubeadm(&self) -> KubeadmNode {
        KubeadmNode { root: NodeRoot::new(self.root()), is_live: false, backup_dir: None }
    }

    pub(super) fn is_worker(&self) -> bool {
        self.name == WORKER
    }

    pub(super) fn is_on(&self) -> bool {
        !self.processes.is_empty()
    }

    pub(super) fn is_complete(&self) -> bool {
        self.journal.as_ref().is_some_and(|journal| journal.local.is_complete)
    }

    pub(super) fn components(&self) -> Vec<Component> {
        let pods = tree::STATIC_PODS.into_iter().filter(|_| !self.is_worker());
        pods.chain([Component::Kubelet]).collect()
    }

    pub(super) fn process(&self, component: &Component) -> Option<&Process> {
        self.processes.iter().find(|process| process.component == *component)
    }

    /// Returns the files as the component has loaded them. It must be running.
    pub(super) fn loaded(&self, component: &Component) -> &Snapshot {
        &self.process(component).unwrap().loaded
    }

    /// Starts or restarts each of the components from the files on disk.
    pub(super) fn start(&mut self, components: &[Component]) {
        let started = Timestamp::now();
        self.processes.retain(|process| !components.contains(&process.component));
        for component in components.iter().cloned() {
            let (arguments, loaded) = (self.arguments_on_disk(&component), self.disk.clone());
            self.processes.push(Process { component, started, arguments, loaded });
        }
        self.wait_for_file_clock(started);
    }

    pub(super) fn arguments_on_disk(&self, component: &Component) -> Arguments {
        let manifest = fs::read_to_string(self.root().join(tree::manifest_of(component)));
        Arguments::split([manifest.unwrap_or_default().as_str()])
    }

    /// Returns the CA with which a controller-manager with these arguments signs. It reloads both
    /// files, and signs nothing with a bundle or with another CA's key.
    pub(super) fn certificate_signer(&self, arguments: &Arguments) -> Option<Issued> {
        let key_file = &self.disk.keys().cluster_ca;
        let file = match arguments.flag("cluster-signing-cert-file")?.strip_prefix('/')? {
            CLUSTER_CA => &self.disk.bundles[CLUSTER_CA],
            CLUSTER_CA_KEY => key_file,
            _ => return None,
        };
        let [certificate] = file.certificates.as_slice() else { return None };
        let (key, _) = key_file.key.clone().filter(|_| key_file.has_key_of(certificate))?;
        Some(Issued { certificate: certificate.clone(), key })
    }

    pub(super) fn read_disk(&mut self, verifier: &Verifier) {
        (self.disk, self.observation) = (Rc::new(Snapshot::read(self.root(), verifier)), None);
    }

    /// Returns an observation of the files alone. [`Self::keep`] saves reading them again.
    pub(super) fn observe(&mut self) -> RotationObservation {
        let kept = self.observation.take();
        let mut observation =
            kept.unwrap_or_else(|| RotationObservation::of_files(&self.kubeadm()).unwrap());
        (observation.processes, observation.probes) = (None, None);
        observation.node.now = Timestamp::now();
        observation
    }

    pub(super) fn keep(&mut self, observation: RotationObservation) {
        self.observation = Some(observation);
    }

    /// The next agent knows only what the journal's file has.
    pub(super) fn restart_agent(&mut self) {
        self.journal = Journal::read(&self.kubeadm()).unwrap();
    }

    /// File times lag by up to a tick of the kernel, so a file could seem older than a process
    /// that started before it was written.
    fn wait_for_file_clock(&self, time: Timestamp) {
        let path = self.root().join("clock");
        loop {
            fs::write(&path, "tick").unwrap();
            let file = path.metadata().unwrap();
            if Timestamp::new(file.ctime(), file.ctime_nsec() as i32).unwrap() > time {
                return;
            }
            std::thread::yield_now();
        }
    }
}
