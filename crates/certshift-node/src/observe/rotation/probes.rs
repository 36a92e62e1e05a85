//! Gathers the evidence on which a step of a rotation ends, from each listener of this node.

use certshift_runtime::Endpoint;
use futures_util::future::{join_all, join5};
use jiff::Timestamp;

use super::servers::{self, ServerInUse, TokenKeys};
use super::trust_probe::{TrustAnswer, TrustProbe};
use super::volumes::{self, PodVolumes};
use crate::names::Component;
use crate::observe::components::{LocalComponents, secure_port};
use crate::observe::http::RequestError;
use crate::observe::inventory::Inventory;
use crate::root::NodeRoot;
use crate::rotation::key_ring::KeyRing;
use crate::rotation::signer::Signer;
use crate::rotation::state::Rotation;
use crate::rotation::step::Step;

#[derive(Default)]
pub(crate) struct Probes {
    /// Each component that is not ready, or does not serve its file, as a sentence.
    pub(crate) faults: Vec<String>,
    /// Whether etcd and the API server's client certificate refuse each other.
    pub(crate) etcd_refuses: bool,
    pub(crate) trust: Vec<TrustAnswer>,
    /// This is `None` unless the service-account key is rotated, and the node has an API server.
    pub(crate) token_keys: Option<Result<TokenKeys, String>>,
    pub(crate) volumes: Vec<PodVolumes>,
    /// The API servers of the other nodes.
    pub(crate) peers: Vec<Endpoint>,
    pub(crate) unhealthy_peer: Option<String>,
    /// This is filled only while trust is being removed.
    pub(crate) servers: Vec<ServerInUse>,
}

impl Probes {
    pub(super) async fn gather(
        root: &NodeRoot,
        inventory: &Inventory,
        rotation: &Rotation,
        keys: &KeyRing,
        peers: &[Endpoint],
    ) -> Self {
        let has_tokens = rotation.token_key_roles().is_some() && !inventory.layout.is_worker();
        let token_keys = async {
            match has_tokens {
                true => Some(servers::token_keys(inventory).await.map_err(|it| it.to_string())),
                false => None,
            }
        };
        let in_use = async {
            match rotation.step >= Step::Distrust {
                true => servers::in_use(inventory, peers, has_tokens).await,
                false => Vec::new(),
            }
        };
        let ((mut faults, etcd_refuses), trust, token_keys, unhealthy_peer, servers) = join5(
            health(inventory),
            trust(inventory, rotation, keys),
            token_keys,
            servers::unhealthy_peer(inventory, peers),
            in_use,
        )
        .await;
        let mut volumes = Vec::new();
        match volumes::pods_dir(root, &inventory.layout) {
            Ok(dir) if rotation.step >= Step::Kubelets => volumes = volumes::read_all(root, &dir),
            Ok(_) => {}
            Err(fault) => faults.push(fault),
        }
        let peers = peers.to_vec();
        Self { faults, etcd_refuses, trust, token_keys, volumes, peers, unhealthy_peer, servers }
    }
}

/// Returns the faults, and whether etcd refused a handshake.
async fn health(inventory: &Inventory) -> (Vec<String>, bool) {
    let components = LocalComponents::new(inventory);
    let etcd = components.etcd();
    let mut results = vec![(Component::Kubelet, components.check_kubelet_health().await)];
    if !inventory.layout.is_worker() {
        results.push((Component::ApiServer, components.check_api_server_ready().await));
    }
    if !etcd.listeners().is_empty() {
        results.push((Component::Etcd, etcd.check_health().await));
    }
    let etcd_refuses =
        matches!(results.last(), Some((Component::Etcd, Err(RequestError::Refused(_)))));
    let mut faults: Vec<_> = results
        .into_iter()
        .filter_map(|(component, result)| {
            Some(format!("{component} is not ready: {}", result.err()?))
        })
        .collect();
    if faults.is_empty() {
        for listener in components.api_server_listener().into_iter().chain(etcd.listeners()) {
            faults.extend(listener.verify().await.err().map(|problem| problem.summary()));
        }
    }
    (faults, etcd_refuses)
}

/// The coordinator probes the kubelets, since a worker has no key to sign a probe with.
async fn trust(inventory: &Inventory, rotation: &Rotation, keys: &KeyRing) -> Vec<TrustAnswer> {
    let components = LocalComponents::new(inventory);
    let Some(api_server) = components.api_server_listener() else { return Vec::new() };
    let probes = |signer| TrustProbe::all_for(signer, rotation, inventory, keys, Timestamp::now());
    let of_api: Vec<_> =
        [Signer::Cluster, Signer::FrontProxy].into_iter().flat_map(probes).collect();
    let of_etcd = probes(Signer::Etcd);

    let mut asked: Vec<_> =
        of_api.iter().map(|it| (it, Component::ApiServer, api_server.endpoint.clone())).collect();
    for listener in components.etcd().listeners() {
        asked.extend(of_etcd.iter().map(|it| (it, Component::Etcd, listener.endpoint.clone())));
    }
    // These take CAs from a ConfigMap, which has the old ones until it is pruned.
    for container in inventory.layout.containers.iter().filter(|_| rotation.step >= Step::Prune) {
        let Some(port) = secure_port(container) else { continue };
        let refusals = of_api.iter().filter(|probe| !probe.must_accept());
        asked.extend(refusals.map(|it| (it, container.component.clone(), port.clone())));
    }
    join_all(asked.into_iter().map(async |(probe, component, at)| probe.ask(component, &at).await))
        .await
}
