//! What runs on the node and what its ports serve, at one moment.

use certshift_core::{Validity, duration};
use certshift_runtime::Endpoint;
use futures_util::future::join_all;
use jiff::Timestamp;

use super::backup::BackupDir;
use super::components::{LocalComponents, LoopbackCertificate};
use super::http::RequestError;
use super::inventory::{Inventory, StoredCertificate};
use super::kubeconfig_user::{KubeconfigUser, UserProcess};
use super::listener::Handshake;
use super::node_lease::NodeLease;
use super::process::Process;
use super::saved_copy::SavedCopy;
use crate::names::{CertificateName, Component};
use crate::node::KubeadmNode;

pub(crate) struct LiveState {
    /// The kubelet, and then the containers, each with its process if it is running.
    pub(crate) users: Vec<(KubeconfigUser, Option<UserProcess>)>,
    /// When each running component started.
    starts: Vec<(Component, Timestamp)>,
    pub(crate) handshakes: Vec<Handshake>,
    pub(crate) loopback: Option<LoopbackCertificate>,
    pub(crate) accesses: Vec<ApiAccess>,
    /// What the node's etcd, if it has one, answered to the API server's client certificate.
    pub(crate) etcd_health: Option<Result<(), RequestError>>,
    /// This is read only if the kubelet's CAs have changed on disk since it started.
    pub(crate) node_lease: Option<NodeLease>,
}

/// The result of calling the API as a kubeconfig does.
pub(crate) struct ApiAccess {
    pub(crate) kubeconfig: CertificateName,
    pub(crate) endpoint: Endpoint,
    pub(crate) result: Result<(), RequestError>,
}

impl LiveState {
    pub(crate) async fn read(node: &KubeadmNode, inventory: &Inventory) -> Self {
        let root = &node.root;
        let users = [KubeconfigUser::kubelet()]
            .into_iter()
            .chain(KubeconfigUser::containers(root, inventory));
        let users: Vec<_> = users.map(|user| with_process(node, inventory, user)).collect();
        let starts = inventory.layout.containers.iter().filter_map(|container| {
            Some((container.component.clone(), Process::of_container(root, container)?.started))
        });

        let components = LocalComponents::new(inventory);
        let handshakes = components.listeners().map(async |listener| listener.handshake().await);
        let accesses = inventory.servers.iter().map(async |server| {
            let mut users = users.iter().map(|(user, _)| user);
            let user = users.find(|user| user.kubeconfigs.contains(&server.kubeconfig));
            let client = components.client(server.kubeconfig, user.and_then(|it| it.master()))?;
            let result = client.check_access().await;
            Some(ApiAccess { kubeconfig: server.kubeconfig, endpoint: client.endpoint, result })
        });
        let etcd = components.etcd();
        let etcd_health = async {
            if etcd.listeners().is_empty() { None } else { Some(etcd.check_health().await) }
        };
        let node_lease = async {
            let kubelet = users.iter().find(|(user, _)| user.container.is_none())?;
            let started = kubelet.1.as_ref()?.process.started;
            let server = inventory.server_of(CertificateName::KubeletConf)?;
            server.cas_changed.filter(|changed| *changed > started)?;
            NodeLease::read(inventory, started).await
        };
        let (handshakes, accesses, loopback, etcd_health, node_lease) =
            futures_util::future::join5(
                join_all(handshakes),
                join_all(accesses),
                components.loopback_certificate(),
                etcd_health,
                node_lease,
            )
            .await;
        let accesses = accesses.into_iter().flatten().collect();
        Self {
            users,
            starts: starts.collect(),
            handshakes,
            loopback,
            accesses,
            etcd_health,
            node_lease,
        }
    }

    pub(crate) fn started(&self, component: &Component) -> Option<Timestamp> {
        self.starts.iter().find(|(known, _)| known == component).map(|(_, started)| *started)
    }

    pub(crate) fn handshake(&self, purpose: CertificateName) -> Option<&Handshake> {
        self.handshakes.iter().find(|handshake| handshake.purpose == purpose)
    }

    /// A process holds the same certificate for as long as it runs.
    pub(super) fn remember(&mut self, earlier: &Self) {
        for running in self.users.iter_mut().filter_map(|(_, running)| running.as_mut()) {
            let mut known = earlier.users.iter().filter_map(|(_, running)| running.as_ref());
            let same = known.find(|known| known.process.is_same_as(&running.process));
            running.held = running.held.or(same.and_then(|same| same.held));
        }
    }
}

fn with_process(
    node: &KubeadmNode,
    inventory: &Inventory,
    user: KubeconfigUser,
) -> (KubeconfigUser, Option<UserProcess>) {
    let running = user.process(&node.root, inventory).map(|running| {
        let outdated = running.outdated.and_then(|name| inventory.certificate(name));
        let saved = outdated.and_then(|stored| saved_since(node, stored, running.process.started));
        UserProcess { held: running.held.or(saved), ..running }
    });
    (user, running)
}

/// The first backup after a process started has the certificate that the process read, unless
/// another tool had replaced it before. A certificate that is newer than the process shows that.
fn saved_since(
    node: &KubeadmNode,
    stored: &StoredCertificate,
    started: Timestamp,
) -> Option<Validity> {
    let mut backups = BackupDir::of(node).list().into_iter();
    let backup = backups.find(|it| it.index.created >= duration::whole_second(started))?;
    let copy = SavedCopy::read(&node.root, &backup, &stored.file)?.credential.ok()?;
    Some(copy.leaf().validity()).filter(|validity| validity.not_before <= started)
}
