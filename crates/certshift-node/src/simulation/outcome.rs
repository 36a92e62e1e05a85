//! What must hold once every node has completed the change.

use std::fs;
use std::path::{Path, PathBuf};

use certshift_core::read::position;
use certshift_core::{PublicKey, duration};

use super::cluster::{Cluster, Event};
use super::node::Node;
use super::probes::client_cas;
use super::tree::{self, CLUSTER_CA, ETCD_CA, FRONT_PROXY_CA};
use super::verifier::Side;
use crate::names::Component;
use crate::rotation::journal::Journal;
use crate::rotation::signer::Signer;
use crate::rotation::state::{Change, Purpose};

impl Cluster {
    pub(super) fn assert_outcome(&mut self) {
        assert_eq!(self.rotation().is_aborting, self.scenario.abort_at.is_some());
        for node in &mut self.nodes {
            let local = Journal::read(&node.kubeadm()).unwrap().unwrap().local;
            assert!(local.keys.is_empty() && local.recipient.is_none(), "{} keeps keys", node.name);
            let certificates = node.observe().node.inventory.certificates;
            let unfinished = certificates.iter().find(|it| it.credential.is_changing_key);
            assert_eq!(unfinished.map(|it| &it.source), None, "a change of key is unfinished");
        }
        match self.scenario.purpose {
            Purpose::Rotate => self.assert_retired_signers_are_refused(),
            Purpose::Extend => self.assert_works_past_old_expiry(),
        }
    }

    fn assert_retired_signers_are_refused(&self) {
        let rotation = self.rotation();
        let changed = rotation.cas.len() + rotation.token_key.iter().len();
        assert!(rotation.is_aborting || changed == self.scenario.signers.len());
        for (signer, change) in &rotation.cas {
            let (kept, retired) = self.kept_and_retired(change);
            self.assert_key_is_destroyed(&PublicKey::in_certificate(retired));
            let file = ca_file(*signer);
            for node in self.nodes.iter().filter(|node| node.disk.bundles.contains_key(file)) {
                let cas = &node.disk.bundles[file].certificates;
                assert!(cas.iter().eq([kept]), "{file} on {} has another CA", node.name);
            }
            for node in self.control_planes() {
                let key = fs::read(node.root().join(tree::key_of(file))).unwrap();
                assert!(
                    self.verifier.parse(&key).has_key_of(kept),
                    "{} has another key",
                    node.name
                );
                let (component, cas) = client_cas(node, *signer);
                let is_trusted = cas.certificates.iter().any(|ca| ca.is_same_ca(retired));
                assert!(!is_trusted, "{component} on {} trusts the retired {signer}", node.name);
                if !rotation.is_aborting {
                    self.assert_old_leaves_are_useless(node, *signer);
                }
            }
        }
        if let Some(change) = &rotation.token_key {
            let (kept, retired) = self.kept_and_retired(change);
            self.assert_key_is_destroyed(retired);
            for node in self.control_planes() {
                for keys in [node.loaded(&Component::ApiServer).keys(), node.disk.keys()] {
                    let is_only_key = keys.trusted_for_tokens.iter().eq([kept]);
                    assert!(is_only_key, "{} accepts the retired token key", node.name);
                }
            }
        }
    }

    /// An old leaf is refused even with the cross-signed certificates, and its key is out of use.
    fn assert_old_leaves_are_useless(&self, server: &Node, signer: Signer) {
        let (rotation, (component, cas)) = (self.rotation(), client_cas(server, signer));
        let cross_signed: String = rotation.cross_signed.iter().map(|it| it.to_pem()).collect();
        for (node, original) in self.nodes.iter().zip(&self.original) {
            let old = original.chains.iter().map(|(file, chain)| (file, chain.leaf()));
            for (file, leaf) in old.filter(|(_, it)| it.is_issued_by(&rotation.cas[&signer].old)) {
                let chain = self.verifier.parse((leaf.to_pem() + &cross_signed).as_bytes());
                let verdict = self.verifier.verify(Side::Client, &chain, cas);
                assert!(verdict.is_err(), "{component} on {} accepts an old {file}", server.name);
                let keys = [leaf, node.disk.chains[file].leaf()].map(PublicKey::in_certificate);
                assert_ne!(keys[0], keys[1], "{file} on {} keeps its key", node.name);
            }
        }
    }

    /// Looks in the backups too.
    fn assert_key_is_destroyed(&self, retired: &PublicKey) {
        for path in self.nodes.iter().flat_map(|node| files_below(node.root())) {
            let bytes = fs::read(&path).unwrap();
            if position(&bytes, b"PRIVATE KEY-----").is_some() {
                let is_retired = self.verifier.parse(&bytes).public_key() == retired;
                assert!(!is_retired, "{} has a retired key", path.display());
            }
        }
    }

    /// The administrator restarts what the nodes have reported, and the Pods, and nothing else.
    fn assert_works_past_old_expiry(&mut self) {
        for index in 0..self.nodes.len() {
            let pending = self.nodes[index].report.as_ref().unwrap().pending_restarts.clone();
            assert!(pending.is_empty() || !self.scenario.restarts_api_servers, "{pending:?}");
            for component in pending {
                self.restart(Event::Restart, index, &[component]);
            }
        }
        self.administrator = self.nodes[0].disk.clone();
        let volumes = self.nodes.iter().filter_map(|node| node.volume.as_ref());
        self.pod_bundles = volumes.map(|volume| volume.cas.clone()).collect();
        self.verifier.move_to(self.rotation().old_expiry().unwrap() + duration::days(1));
        self.assert_all_accepted();
    }

    fn kept_and_retired<'a, T>(&self, Change { old, new }: &'a Change<T>) -> (&'a T, &'a T) {
        if self.scenario.abort_at.is_some() { (old, new) } else { (new, old) }
    }
}

fn ca_file(signer: Signer) -> &'static str {
    match signer {
        Signer::Etcd => ETCD_CA,
        Signer::FrontProxy => FRONT_PROXY_CA,
        _ => CLUSTER_CA,
    }
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_below(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}
