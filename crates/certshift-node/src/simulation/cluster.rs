//! The nodes, what the API holds for them, and the clients outside them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use certshift_core::Certificate;
use certshift_core::issue::Issued;
use fastrand::Rng;

use super::node::{Node, Volume, WORKER};
use super::scenario::Scenario;
use super::snapshot::Snapshot;
use super::tree::{CLUSTER_CA, Pki};
use super::verifier::{Pem, Verifier};
use crate::names::Component;
use crate::rotation::signed::Signed;
use crate::rotation::state::Rotation;

const CONTROL_PLANES: [&str; 3] = ["one", "two", "three"];
/// How many of the last events a failure prints.
const PRINTED_EVENTS: usize = 60;

pub(super) struct Cluster {
    pub(super) scenario: Scenario,
    pub(super) random: Rng,
    pub(super) pki: Pki,
    pub(super) verifier: Verifier,
    /// The worker comes last.
    pub(super) nodes: Vec<Node>,
    /// The state in the ConfigMap.
    pub(super) state: Option<Signed<Rotation>>,
    /// The node whose controller-manager leads.
    pub(super) leader: usize,
    /// Each bundle that a Pod may have loaded once, and never again. The last one is the present
    /// `kube-root-ca.crt`.
    pub(super) pod_bundles: Vec<Rc<Pem>>,
    /// The files from which an administrator has copied `admin.conf`, and been given a token.
    pub(super) administrator: Rc<Snapshot>,
    /// Each node's files before the change.
    pub(super) original: Vec<Rc<Snapshot>>,
    /// A client certificate from each CA that has been probed for.
    pub(super) probe_leaves: RefCell<Vec<(Certificate, Certificate)>>,
    pub(super) disturbances_left: usize,
    pub(super) counts: Counts,
    seed: u64,
    history: Vec<String>,
}

pub(super) type Counts = BTreeMap<Event, usize>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    Step,
    Abort,
    Write,
    Restart,
    Kill,
    KillInKeyChange,
    Reboot,
    PowerOff,
    Crash,
    Strip,
    Renewal,
}

impl Event {
    pub(super) const ALL: [Self; 11] = [
        Self::Step,
        Self::Abort,
        Self::Write,
        Self::Restart,
        Self::Kill,
        Self::KillInKeyChange,
        Self::Reboot,
        Self::PowerOff,
        Self::Crash,
        Self::Strip,
        Self::Renewal,
    ];
}

impl Cluster {
    pub(super) fn of_seed(seed: u64) -> Self {
        Self::new(seed, Scenario::new(seed, &mut Rng::with_seed(!seed)))
    }

    /// Returns a cluster in which the change has just been requested.
    pub(super) fn new(seed: u64, scenario: Scenario) -> Self {
        let (pki, verifier) = (Pki::new(), Verifier::default());
        let names = CONTROL_PLANES.into_iter().take(scenario.control_planes).chain([WORKER]);
        let nodes: Vec<_> = names.map(|name| Node::new(name, &pki, &verifier)).collect();
        let mut cluster = Self {
            random: Rng::with_seed(seed),
            state: None,
            leader: 0,
            pod_bundles: vec![nodes[0].disk.bundles[CLUSTER_CA].clone()],
            administrator: nodes[0].disk.clone(),
            original: nodes.iter().map(|node| node.disk.clone()).collect(),
            probe_leaves: RefCell::default(),
            disturbances_left: 0,
            counts: Counts::new(),
            history: Vec::new(),
            scenario,
            pki,
            verifier,
            nodes,
            seed,
        };
        (0..cluster.nodes.len()).for_each(|index| cluster.renew_volume(index));
        cluster.begin();
        cluster
    }

    pub(super) fn rotation(&self) -> &Rotation {
        self.state.as_ref().unwrap().content()
    }

    pub(super) fn control_planes(&self) -> &[Node] {
        &self.nodes[..self.scenario.control_planes]
    }

    pub(super) fn root_cas(&self) -> &Rc<Pem> {
        self.pod_bundles.last().unwrap()
    }

    /// Notes an event, and checks the whole cluster after it.
    pub(super) fn record(&mut self, event: Event, index: usize, detail: &str) {
        self.note(event, index, detail);
        self.assert_all_accepted();
    }

    /// Like [`Self::record`], for an event that has changed a file of the node.
    pub(super) fn record_write(&mut self, event: Event, index: usize, detail: &str) {
        self.note(event, index, detail);
        self.nodes[index].read_disk(&self.verifier);
        self.assert_all_accepted();
    }

    pub(super) fn note(&mut self, event: Event, index: usize, detail: &str) {
        *self.counts.entry(event).or_default() += 1;
        self.history.push(format!("{}: {event:?} {detail}", self.nodes[index].name));
    }

    pub(super) fn restart(&mut self, event: Event, index: usize, components: &[Component]) {
        self.nodes[index].start(components);
        if components.contains(&Component::ControllerManager) {
            self.elect_leader();
        }
        if components.contains(&Component::Kubelet) {
            self.renew_volume(index);
        }
        self.record(event, index, &format!("{components:?}"));
    }

    /// The leader publishes the CAs that it read at its start.
    pub(super) fn elect_leader(&mut self) {
        self.leader = self.any_running_control_plane();
        let loaded = self.nodes[self.leader].loaded(&Component::ControllerManager);
        let cas = loaded.bundles[CLUSTER_CA].clone();
        self.pod_bundles.retain(|known| known.id != cas.id);
        self.pod_bundles.push(cas);
    }

    /// The token comes from whichever API server the load balancer picks.
    pub(super) fn renew_volume(&mut self, index: usize) {
        let server = self.any_running_control_plane();
        let token_signer =
            self.nodes[server].loaded(&Component::ApiServer).keys().token_signer.clone();
        self.nodes[index].volume = Some(Volume { cas: self.root_cas().clone(), token_signer });
    }

    /// Returns what the leading controller-manager signs for the node's kubelet.
    pub(super) fn sign_request(&self, index: usize) -> Issued {
        let leader = &self.nodes[self.leader];
        let arguments = &leader.process(&Component::ControllerManager).unwrap().arguments;
        let signer = leader.certificate_signer(arguments).unwrap();
        self.pki.kubelet_certificate(self.nodes[index].name, &signer)
    }

    pub(super) fn any_running_control_plane(&mut self) -> usize {
        let running: Vec<_> =
            (0..self.scenario.control_planes).filter(|it| self.nodes[*it].is_on()).collect();
        self.random.choice(running).unwrap()
    }

    pub(super) fn happens(&mut self, chance: f64) -> bool {
        self.random.f64() < chance
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let last = &self.history[self.history.len().saturating_sub(PRINTED_EVENTS)..];
            println!("seed {} failed: {:?}\n  {}", self.seed, self.scenario, last.join("\n  "));
        }
    }
}
