//! Answers a node's probes from what the simulated processes hold.

use std::rc::Rc;
use std::time::Duration;

use certshift_core::issue::{self, LeafSpec};
use certshift_core::{Certificate, PublicKey, Usage};
use certshift_runtime::Endpoint;
use jiff::Timestamp;

use super::cluster::Cluster;
use super::node::{Node, Process};
use super::tree::{self, API_SERVER, CLUSTER_CA, ETCD_CA, ETCD_PEER, FRONT_PROXY_CA};
use super::verifier::{Pem, Side};
use crate::names::Component;
use crate::observe::kubeconfig_user::WRITTEN_BY_CERTSHIFT_SUFFIX;
use crate::observe::rotation::observation::RotationObservation;
use crate::observe::rotation::probes::Probes;
use crate::observe::rotation::processes::Running;
use crate::observe::rotation::servers::{ServerInUse, TokenKeys};
use crate::observe::rotation::trust_probe::TrustAnswer;
use crate::observe::rotation::volumes::PodVolumes;
use crate::rotation::key_ring::KeyRing;
use crate::rotation::roles::TrustCheck;
use crate::rotation::signer::Signer;
use crate::rotation::state::Rotation;
use crate::rotation::step::Step;

impl Cluster {
    pub(super) fn add_probes(&self, index: usize, observation: &mut RotationObservation) {
        let node = &self.nodes[index];
        let journal = node.journal.as_ref().unwrap();
        let rotation = journal.rotation();
        let has_tokens = rotation.token_key_roles().is_some() && !node.is_worker();
        let mut probes = Probes::default();
        if !node.is_worker() {
            let peers = self.control_planes().iter().filter(|it| it.name != node.name);
            let absent = peers.clone().find(|peer| !peer.is_on());
            probes.peers = peers.map(endpoint_of).collect();
            probes.unhealthy_peer = absent.map(|peer| format!("{} is not ready", peer.name));
            probes.trust = self.trust_answers(node, rotation, &observation.keys(&journal.local));
            probes.token_keys = has_tokens.then(|| Ok(token_keys(node)));
            probes.etcd_refuses = !self.does_api_server_reach_etcd(node);
            probes.faults.extend(probes.etcd_refuses.then(|| "etcd is not ready".to_owned()));
        }
        if rotation.step >= Step::Kubelets {
            probes.volumes.extend(node.volume.iter().map(|volume| PodVolumes {
                pod: "default/app".to_owned(),
                cas: volume.cas.certificates.clone(),
                token_keys: vec![volume.token_signer.id()],
            }));
        }
        if rotation.step >= Step::Distrust {
            let running = self.control_planes().iter().filter(|it| it.is_on());
            probes.servers = running.flat_map(|it| servers_of(it, has_tokens)).collect();
        }
        observation.probes = Some(probes);
        observation.processes = Some(node.processes.iter().map(|it| running(node, it)).collect());
    }

    /// Returns `None` if `keys` cannot sign for the CA.
    pub(super) fn probe_chain(
        &self,
        rotation: &Rotation,
        check: &TrustCheck<'_>,
        keys: &KeyRing,
    ) -> Option<Rc<Pem>> {
        let (issuer, now) = (keys.issuer(check.ca)?, Timestamp::now());
        let mut leaves = self.probe_leaves.borrow_mut();
        if leaves.iter().all(|(ca, _)| ca != check.ca) {
            let names = vec!["probe".parse().unwrap()];
            let spec = LeafSpec {
                names,
                usages: vec![Usage::Client],
                lifetime: Duration::from_secs(3600),
            };
            leaves.push((check.ca.clone(), issue::leaf(&spec, &issuer, now).unwrap().certificate));
        }
        let (_, leaf) = leaves.iter().find(|(ca, _)| ca == check.ca)?;
        let above = if check.sends_chain { rotation.chain_of(leaf, now) } else { Vec::new() };
        let pem: String = [leaf].into_iter().chain(above).map(Certificate::to_pem).collect();
        Some(self.verifier.parse(pem.as_bytes()))
    }

    fn trust_answers(&self, node: &Node, rotation: &Rotation, keys: &KeyRing) -> Vec<TrustAnswer> {
        let checks = Signer::CAS.into_iter().flat_map(|signer| rotation.trust_checks(signer));
        let answers = checks.filter_map(|check| {
            let (component, cas) = client_cas(node, check.signer);
            let is_accepted = match self.probe_chain(rotation, &check, keys) {
                Some(chain) => Ok(self.verifier.verify(Side::Client, &chain, cas).is_ok()),
                None if check.must_accept => Err("that CA cannot sign on this node".to_owned()),
                None => return None,
            };
            let TrustCheck { signer, must_accept, ca, .. } = check;
            let ca_name = ca.subject().short();
            Some(TrustAnswer { component, port: 1, signer, ca_name, must_accept, is_accepted })
        });
        answers.collect()
    }

    fn does_api_server_reach_etcd(&self, node: &Node) -> bool {
        let accepts = |component, side, file| {
            let cas = &node.loaded(component).bundles[ETCD_CA];
            self.verifier.verify(side, &node.disk.chains[file], cas).is_ok()
        };
        accepts(&Component::Etcd, Side::Client, tree::API_ETCD_CLIENT)
            && accepts(&Component::ApiServer, Side::Server, tree::ETCD_SERVER)
    }
}

/// Returns the server of a control-plane node that takes the signer's clients, and what it trusts.
pub(super) fn client_cas(node: &Node, signer: Signer) -> (Component, &Pem) {
    match signer {
        Signer::Etcd => (Component::Etcd, &node.loaded(&Component::Etcd).bundles[ETCD_CA]),
        Signer::FrontProxy => (Component::ApiServer, &node.disk.bundles[FRONT_PROXY_CA]),
        _ => (Component::ApiServer, &node.disk.bundles[CLUSTER_CA]),
    }
}

/// As on a real node, the agent sees only the times of the files, and not what a process holds.
fn running(node: &Node, process: &Process) -> Running {
    let Process { component, started, arguments, .. } = process;
    let is_newer = |file: &str| {
        let modified = node.root().join(file).symlink_metadata().unwrap().modified().unwrap();
        Timestamp::try_from(modified).unwrap() > *started
    };
    let has_old_certificate = match component {
        Component::ControllerManager => is_newer(tree::CONTROLLER_MANAGER_CONF),
        Component::Scheduler => is_newer(tree::SCHEDULER_CONF),
        Component::Kubelet => {
            let target = node.root().join(tree::KUBELET_CLIENT).read_link().unwrap();
            target.to_string_lossy().ends_with(WRITTEN_BY_CERTSHIFT_SUFFIX)
                && is_newer(tree::KUBELET_CLIENT)
        }
        _ => false,
    };
    let (component, arguments) = (component.clone(), arguments.clone());
    Running { component, started: *started, arguments, has_old_certificate }
}

fn token_keys(node: &Node) -> TokenKeys {
    let keys = node.loaded(&Component::ApiServer).keys();
    let trusted = keys.trusted_for_tokens.iter().map(PublicKey::id).collect();
    TokenKeys { trusted, signer: keys.token_signer.id() }
}

fn servers_of(node: &Node, asks_for_tokens: bool) -> [ServerInUse; 2] {
    let server = |component, file, token_signer| {
        let leaf = node.disk.chains[file].leaf().clone();
        ServerInUse { component, endpoint: endpoint_of(node), leaf, token_signer }
    };
    [
        server(Component::ApiServer, API_SERVER, asks_for_tokens.then(|| token_keys(node).signer)),
        server(Component::Etcd, ETCD_PEER, None),
    ]
}

/// Nothing connects to it.
fn endpoint_of(node: &Node) -> Endpoint {
    Endpoint { host: node.name.to_owned(), port: 1 }
}
