//! What happens to the cluster between two reconciles.

use std::rc::Rc;

use super::cluster::{Cluster, Event};
use super::snapshot::Snapshot;
use super::tree::{self, KUBELET_CONF};
use crate::names::Component;

const DISTURBANCE_CHANCE: f64 = 0.3;

impl Cluster {
    pub(super) fn disturb(&mut self) {
        let index = self.random.usize(..self.nodes.len());
        if !self.nodes[index].is_on() {
            return self.boot(index);
        }
        // A kubelet copies `kube-root-ca.crt` into its volumes about once a minute.
        let root_cas = self.root_cas().clone();
        self.nodes[index].volume.as_mut().unwrap().cas = root_cas;
        if self.disturbances_left == 0 || !self.happens(DISTURBANCE_CHANCE) {
            return;
        }
        self.disturbances_left -= 1;
        match self.random.u8(..12) {
            0 => self.boot(index),
            1 => self.power_off(index),
            2 | 3 => {
                let component = self.random.choice(self.nodes[index].components()).unwrap();
                self.restart(Event::Crash, index, &[component]);
            }
            4 => {
                self.renew_volume(index);
                self.record(Event::Renewal, index, "of the Pod's token");
            }
            5 => self.renew_kubelet_certificate(index),
            6 if self.nodes[index].stripped.is_empty() => self.renew_leaves(index),
            _ => self.strip_cross_signed(),
        }
    }

    /// Every process of the node starts from whatever is on its disk.
    pub(super) fn boot(&mut self, index: usize) {
        self.nodes[index].restart_agent();
        self.restart(Event::Reboot, index, &self.nodes[index].components());
    }

    /// The API stays up, since etcd keeps its quorum.
    fn power_off(&mut self, index: usize) {
        let has_spare = self.scenario.control_planes > 1
            && self.control_planes().iter().all(|node| node.is_on());
        if has_spare || self.nodes[index].is_worker() {
            self.nodes[index].processes.clear();
            self.elect_leader();
            self.record(Event::PowerOff, index, "");
        }
    }

    /// The kubelet uses a certificate that it has requested itself at once, but keeps its CAs.
    fn renew_kubelet_certificate(&mut self, index: usize) {
        let issued = self.sign_request(index);
        let node = &mut self.nodes[index];
        tree::write_kubelet_client(node.root(), &issued);
        node.read_disk(&self.verifier);
        let kubelet = node.processes.iter_mut().find(|it| it.component == Component::Kubelet);
        let loaded = &mut kubelet.unwrap().loaded;
        let chains = [(KUBELET_CONF, node.disk.chains[KUBELET_CONF].clone())].into();
        *loaded = Rc::new(Snapshot { bundles: loaded.bundles.clone(), chains, keys: None });
        self.record(Event::Renewal, index, "of the kubelet's certificate");
    }

    /// `kubeadm certs renew` writes a leaf alone. Old clients refuse it until the agent's next
    /// reconcile, which is the only time at which a refusal is excused.
    fn strip_cross_signed(&mut self) {
        let index = self.any_running_control_plane();
        let node = &mut self.nodes[index];
        let mut files = tree::KEY_PAIRS.map(|(file, _)| file).to_vec();
        files.retain(|file| {
            node.disk.chains[file].certificates.len() > 1 && !node.root().join(file).is_symlink()
        });
        let Some(file) = self.random.choice(files) else { return };
        let pem = node.disk.chains[file].leaf().to_pem();
        tree::write(node.root(), file, &pem);
        node.stripped.push(self.verifier.parse(pem.as_bytes()).id);
        self.record_write(Event::Strip, index, file);
    }
}
