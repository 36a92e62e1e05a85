//! Puts the restarts that are due in order, and holds back those that are not safe yet.

use certshift_core::Certificate;

use super::{Planner, VERIFY_API_SERVER};
use crate::names::Component;
use crate::observe::observation::Observation;
use crate::observe::rotation::probes::Probes;
use crate::plan::rotation::restarts::DueRestarts;
use crate::plan::steps::{LiveStep, ServerRestart};
use crate::rotation::signer::Signer;
use crate::rotation::state::{Change, Purpose};

impl Planner<'_> {
    /// Each component comes after those that it depends on.
    pub(super) fn add_restarts(&mut self, due: &DueRestarts<'_>) {
        let Some(probes) = &self.observation.probes else { return };
        let users = self.observation.files.users.iter().filter(|user| due.of_user(user));
        // The kubelet is restarted once, when it has its new certificate.
        let users = users.filter(|user| user.container.is_some() || !self.result.needs_certificate);
        let (kubelet, containers): (Vec<_>, Vec<_>) =
            users.cloned().partition(|it| it.container.is_none());
        let servers = self.server_restart(due, probes);
        if kubelet.is_empty()
            && containers.is_empty()
            && servers.is_none()
            && !self.result.writes_files()
        {
            return;
        }
        let live = &mut self.result.plan.live;
        live.extend(kubelet.iter().cloned().map(LiveStep::Reload));
        live.push(LiveStep::VerifyKubeletHealth);
        live.extend(servers.map(LiveStep::RestartServers));
        live.extend([LiveStep::VerifyEtcd, VERIFY_API_SERVER]);
        live.extend(
            containers
                .into_iter()
                .flat_map(|it| [LiveStep::Reload(it.clone()), LiveStep::VerifyUser(it)]),
        );
        live.extend(kubelet.into_iter().map(LiveStep::VerifyUser));
        for component in self.result.restarts() {
            self.lag(&format!("{component} has to restart"));
        }
    }

    fn server_restart(&mut self, due: &DueRestarts<'_>, probes: &Probes) -> Option<ServerRestart> {
        let (rotation, includes_etcd) = (self.assignment.rotation, due.of_etcd());
        if !includes_etcd && !due.of_api_server() {
            return None;
        }
        // With an expired CA in memory, etcd refuses every new connection on every node.
        let etcd_ca =
            rotation.cas.get(&Signer::Etcd).filter(|_| rotation.purpose == Purpose::Extend);
        let Observation { inventory, now, .. } = &self.observation.node;
        let holds_expired_ca = |change: &Change<Certificate>| {
            // An expired leaf is refused too, and its renewal needs no restart.
            let mut leaves = inventory.certificates.iter().map(|stored| stored.leaf());
            let has_expired_leaf =
                leaves.any(|leaf| change.has_issued(leaf) && leaf.validity().is_expired(*now));
            change.old.validity().is_expired(*now) || (probes.etcd_refuses && !has_expired_leaf)
        };
        if etcd_ca.is_some_and(holds_expired_ca) {
            return Some(ServerRestart { includes_etcd, peers: None });
        }
        if !rotation.restarts_api_servers {
            self.add_pending_restarts(due);
            return None;
        }
        (!self.waits_for_peers(probes))
            .then(|| ServerRestart { includes_etcd, peers: Some(probes.peers.clone()) })
    }

    pub(super) fn add_pending_restarts(&mut self, due: &DueRestarts<'_>) {
        let servers =
            [(Component::ApiServer, due.of_api_server()), (Component::Etcd, due.of_etcd())];
        let pending =
            servers.into_iter().filter(|(_, is_owed)| *is_owed).map(|(component, _)| component);
        if self.assignment.rotation.purpose == Purpose::Extend {
            self.result.pending_restarts = pending.collect();
        }
    }

    pub(super) fn waits_for_peers(&mut self, probes: &Probes) -> bool {
        let fault = probes.unhealthy_peer.as_ref();
        fault
            .inspect(|it| self.wait(&format!("it may not restart its API server, because {it}")))
            .is_some()
    }
}
