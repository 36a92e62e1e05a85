//! What must hold at every instant. Any process may restart at any time, so one that reads a file
//! only at its start counts twice: with what it has loaded, and with what is on disk.

use std::collections::BTreeMap;
use std::rc::Rc;

use certshift_core::PublicKey;

use self::Input::{AtStart, Reloaded};
use super::cluster::Cluster;
use super::node::Node;
use super::snapshot::Snapshot;
use super::tree::{
    ADMIN_CONF, API_ETCD_CLIENT, API_KUBELET_CLIENT, API_SERVER, CLUSTER_CA,
    CONTROLLER_MANAGER_CONF, ETCD_CA, ETCD_HEALTHCHECK, ETCD_PEER, ETCD_SERVER, FRONT_PROXY_CA,
    FRONT_PROXY_CLIENT, KUBELET_CONF, SCHEDULER_CONF,
};
use super::verifier::{Pem, Side};
use crate::names::Component::{self, ApiServer, ControllerManager, Etcd, Kubelet, Scheduler};

/// A file, and when its reader takes up a change of it.
enum Input {
    Reloaded(&'static str),
    AtStart(Component, &'static str),
}

/// Each chain with the CAs that must accept it, between any two nodes.
static HANDSHAKES: [(Side, Input, Input); 17] = [
    (Side::Server, Reloaded(API_SERVER), AtStart(Kubelet, KUBELET_CONF)),
    (Side::Server, Reloaded(API_SERVER), AtStart(ControllerManager, CONTROLLER_MANAGER_CONF)),
    (Side::Server, Reloaded(API_SERVER), AtStart(Scheduler, SCHEDULER_CONF)),
    (Side::Server, Reloaded(API_SERVER), Reloaded(ADMIN_CONF)),
    // Any controller-manager may take the lead, and give its `--root-ca-file` to the Pods.
    (Side::Server, Reloaded(API_SERVER), AtStart(ControllerManager, CLUSTER_CA)),
    (Side::Client, AtStart(Kubelet, KUBELET_CONF), Reloaded(CLUSTER_CA)),
    (Side::Client, AtStart(ControllerManager, CONTROLLER_MANAGER_CONF), Reloaded(CLUSTER_CA)),
    (Side::Client, AtStart(Scheduler, SCHEDULER_CONF), Reloaded(CLUSTER_CA)),
    (Side::Client, Reloaded(ADMIN_CONF), Reloaded(CLUSTER_CA)),
    (Side::Client, Reloaded(API_KUBELET_CLIENT), Reloaded(CLUSTER_CA)),
    (Side::Client, Reloaded(FRONT_PROXY_CLIENT), Reloaded(FRONT_PROXY_CA)),
    (Side::Server, Reloaded(ETCD_SERVER), AtStart(ApiServer, ETCD_CA)),
    (Side::Client, Reloaded(API_ETCD_CLIENT), AtStart(Etcd, ETCD_CA)),
    (Side::Server, Reloaded(ETCD_PEER), AtStart(Etcd, ETCD_CA)),
    (Side::Client, Reloaded(ETCD_PEER), AtStart(Etcd, ETCD_CA)),
    (Side::Server, Reloaded(ETCD_SERVER), Reloaded(ETCD_CA)),
    (Side::Client, Reloaded(ETCD_HEALTHCHECK), AtStart(Etcd, ETCD_CA)),
];

/// A chain or a bundle, and who has it.
struct Held<'a> {
    /// The node, the file and whether it is in memory, for messages.
    place: [&'a str; 3],
    pem: &'a Pem,
}

type Files = BTreeMap<&'static str, Rc<Pem>>;

impl Cluster {
    pub(super) fn assert_all_accepted(&self) {
        for (side, chain, cas) in &HANDSHAKES {
            self.assert_accepted(*side, &self.chains(chain), &self.bundles(cas));
        }
        self.assert_outside_clients_work();
        self.assert_tokens_are_accepted();
        self.control_planes().iter().for_each(|node| self.assert_can_sign(node));
    }

    fn assert_outside_clients_work(&self) {
        let Snapshot { bundles, chains, .. } = &*self.administrator;
        let outside = |who, pem| Held { place: [who, "", "in memory"], pem };
        let pods = self.pod_bundles.iter().map(|pem| outside("a Pod", pem));
        let cas: Vec<_> = pods.chain([outside("an administrator", &bundles[ADMIN_CONF])]).collect();
        self.assert_accepted(Side::Server, &self.chains(&Reloaded(API_SERVER)), &cas);
        let administrator = [outside("an administrator", &chains[ADMIN_CONF])];
        self.assert_accepted(Side::Client, &administrator, &self.bundles(&Reloaded(CLUSTER_CA)));
    }

    /// A lone API server never meets a token of its own successor, so it counts only for its peers.
    fn assert_tokens_are_accepted(&self) {
        let servers: Vec<_> =
            self.control_planes().iter().flat_map(|node| views(node, &ApiServer)).collect();
        let volumes = self.nodes.iter().filter(|node| node.is_on());
        let in_use: Vec<(&str, &PublicKey)> = volumes
            .filter_map(|node| Some(("a Pod", &node.volume.as_ref()?.token_signer)))
            .chain([("an administrator", &self.administrator.keys().token_signer)])
            .collect();
        for (node, state, files) in &servers {
            let peers = servers.iter().filter(|(other, ..)| other != node);
            let issued = peers.map(|(other, _, files)| (*other, &files.keys().token_signer));
            let own = (*node, &files.keys().token_signer);
            for (holder, key) in in_use.iter().copied().chain(issued).chain([own]) {
                assert!(
                    files.keys().trusted_for_tokens.contains(key),
                    "the API server of {node}, {state}, refuses the token of {holder}"
                );
            }
        }
    }

    fn assert_can_sign(&self, node: &Node) {
        let running = node.process(&ControllerManager).map(|it| &it.arguments);
        for arguments in running.into_iter().chain([&node.arguments_on_disk(&ControllerManager)]) {
            let Some(signer) = node.certificate_signer(arguments) else {
                panic!("the controller-manager of {} cannot sign", node.name)
            };
            for server in self.control_planes() {
                let mut cas = server.disk.bundles[CLUSTER_CA].certificates.iter();
                let is_trusted = cas.any(|ca| ca.is_same_ca(&signer.certificate));
                assert!(is_trusted, "{} refuses what {} signs", server.name, node.name);
            }
        }
    }

    fn assert_accepted(&self, side: Side, chains: &[Held<'_>], bundles: &[Held<'_>]) {
        let is_excused =
            |chain: &Held<'_>| self.nodes.iter().any(|it| it.stripped.contains(&chain.pem.id));
        for chain in chains.iter().filter(|chain| !is_excused(chain)) {
            for cas in bundles {
                if let Err(error) = self.verifier.verify(side, chain.pem, cas.pem) {
                    let [chain, cas] = [chain, cas].map(|it| (it.place, it.pem.subjects()));
                    panic!("the {side:?} chain {chain:?} is refused by {cas:?}: {error}");
                }
            }
        }
    }

    fn chains(&self, input: &Input) -> Vec<Held<'_>> {
        self.held(input, |snapshot| &snapshot.chains)
    }

    fn bundles(&self, input: &Input) -> Vec<Held<'_>> {
        self.held(input, |snapshot| &snapshot.bundles)
    }

    /// Returns each distinct content once.
    fn held(&self, input: &Input, files_of: fn(&Snapshot) -> &Files) -> Vec<Held<'_>> {
        let mut all = Vec::<Held<'_>>::new();
        for node in &self.nodes {
            let (file, views) = match input {
                Reloaded(file) => (*file, vec![(node.name, "on disk", &*node.disk)]),
                AtStart(component, file) => (*file, views(node, component)),
            };
            for (name, state, snapshot) in views {
                let pem = files_of(snapshot).get(file);
                let new = pem.filter(|pem| all.iter().all(|known| known.pem.id != pem.id));
                all.extend(new.map(|pem| Held { place: [name, file, state], pem }));
            }
        }
        assert!(!all.is_empty());
        all
    }
}

fn views<'a>(node: &'a Node, component: &Component) -> Vec<(&'a str, &'a str, &'a Snapshot)> {
    let loaded = node.process(component).map(|it| (node.name, "in memory", &*it.loaded));
    loaded.into_iter().chain([(node.name, "on disk", &*node.disk)]).collect()
}
