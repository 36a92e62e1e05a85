//! Puts a node's plan for one step together, and says what the node still lacks.

use std::path::PathBuf;
use std::time::Duration;

use certshift_core::issue::Issued;
use certshift_core::{Certificate, Problem, Severity, duration, text};
use jiff::Timestamp;

use super::flags::{manifest_edit, wanted_flags};
use super::leaves::Leaves;
use super::restarts::DueRestarts;
use super::{dependants, signing_keys, trust};
use crate::names::{CertificateName, ChangeCommand, Component};
use crate::observe::observation::Observation;
use crate::observe::rotation::observation::RotationObservation;
use crate::observe::rotation::probes::Probes;
use crate::plan::file_write::{FileEdit, FileWrite};
use crate::plan::steps::{BackupStep, FileStep, Flag, LiveStep, Plan, ServerRestart};
use crate::rotation::journal::{Assignment, LocalProgress};
use crate::rotation::roles::Removal;
use crate::rotation::signer::Signer;
use crate::rotation::state::{Change, Purpose, Rotation};
use crate::rotation::step::Step;

/// A kubelet renews its Pods' volumes within seconds of its start, and otherwise within this time.
const VOLUME_TIMEOUT: Duration = Duration::from_secs(120);

pub struct RotationPlan {
    pub plan: Plan,
    /// What keeps the step from ending on this node, as sentences. It is empty only if the node was
    /// probed, and has nothing left to do.
    pub lagging: Vec<String>,
    /// Whether the node holds a restart or a removal back because of a server, which may be another node's.
    pub is_waiting: bool,
    /// Whether the kubelet of this worker needs a certificate from the cluster.
    pub needs_certificate: bool,
    /// Whether every Pod's volume has the cluster CA that is to stay.
    pub has_current_volumes: bool,
    pub dependants: Vec<Problem>,
    /// What holds a CA's old certificate after an extension that may not restart it.
    pub pending_restarts: Vec<Component>,
}

impl RotationPlan {
    pub fn writes_files(&self) -> bool {
        !self.plan.files.is_empty()
    }

    pub fn restarts(&self) -> Vec<Component> {
        self.plan.live.iter().flat_map(LiveStep::restarts).collect()
    }

    /// The kubelet restarts a Pod whose manifest has changed.
    pub fn edits_manifest(&self) -> bool {
        self.plan.live.iter().any(|step| matches!(step, LiveStep::AwaitFlags(_)))
    }
}

/// `requested` is what the cluster has signed for a worker's kubelet, after a plan that needed it.
pub fn plan_step(
    observation: &RotationObservation,
    assignment: Assignment<'_>,
    requested: Option<&Issued>,
) -> RotationPlan {
    let command = match assignment.rotation.purpose {
        Purpose::Rotate => ChangeCommand::Rotate,
        Purpose::Extend => ChangeCommand::Extend,
    };
    let plan = Plan {
        command,
        files: Vec::new(),
        live: Vec::new(),
        problems: Vec::new(),
        notes: Vec::new(),
    };
    let result = RotationPlan {
        plan,
        lagging: Vec::new(),
        is_waiting: false,
        needs_certificate: false,
        has_current_volumes: false,
        dependants: dependants::in_files(&observation.node, assignment.rotation),
        pending_restarts: Vec::new(),
    };
    let mut planner = Planner { observation, assignment, requested, result };
    if let Err(problem) = planner.add_steps() {
        planner.result.lagging.insert(0, problem.summary());
        planner.result.plan.problems.push(problem);
    }
    if observation.probes.is_none() {
        planner.result.lagging.push("its listeners have not been probed".to_owned());
    }
    planner.result
}

/// Plans only to put back the cross-signed certificates, which is safe at any step and on any node.
pub fn plan_repairs(observation: &RotationObservation, rotation: &Rotation) -> RotationPlan {
    let local = &LocalProgress { is_complete: true, ..LocalProgress::default() };
    plan_step(observation, Assignment { rotation, local }, None)
}

struct Planner<'a> {
    observation: &'a RotationObservation,
    assignment: Assignment<'a>,
    requested: Option<&'a Issued>,
    result: RotationPlan,
}

impl<'a> Planner<'a> {
    fn add_steps(&mut self) -> Result<(), Problem> {
        let Self { observation, assignment, .. } = *self;
        let (Assignment { rotation, local }, inventory) = (assignment, &observation.node.inventory);
        if local.is_complete {
            let writes = self.leaf_writes()?;
            self.add_files(Vec::new(), writes);
            self.add_pending_restarts(&self.due(&[]));
            return Ok(());
        }
        // A file that cannot be read may hold the old CA, so nothing about the node would be certain.
        let unreadable =
            inventory.unreadable.iter().filter(|it| it.file.name != CertificateName::KubeletServer);
        let errors = inventory.problems.iter().filter(|it| it.severity == Severity::Error);
        if let Some(problem) = unreadable.map(|it| &it.error.problem).chain(errors).next() {
            return Err(problem.clone());
        }
        let lacks_keys = assignment.lacks_keys() && !inventory.layout.is_worker();
        if lacks_keys && rotation.step > Step::Enrol && !rotation.is_aborting {
            self.lag("it has not received the new keys");
            return Ok(());
        }
        if self.add_configuration()? {
            return Ok(());
        }
        let written = self.add_credentials()?;
        // A node that joins after the rotation has nothing to catch up with.
        if written.is_empty() && !rotation.is_active() && local.begun.is_none() {
            return Ok(());
        }
        let due = self.due(&written);
        self.add_restarts(&due);
        if let Some(probes) = &observation.probes {
            self.add_evidence(&due, probes);
        }
        Ok(())
    }

    /// Returns true if the node is not ready for bundles yet. One manifest changes at a time.
    fn add_configuration(&mut self) -> Result<bool, Problem> {
        let (observation, rotation) = (self.observation, self.assignment.rotation);
        let flags = wanted_flags(observation, rotation);
        let keys = observation.files.keys.iter().filter(|_| !flags.is_empty());
        let edits: Vec<_> =
            keys.filter_map(|it| signing_keys::with_certificate(it, rotation)).collect();
        if !edits.is_empty() {
            self.add_files(edits, Vec::new());
            return Ok(true);
        }
        for flags in flags.chunk_by(|one, other| one.component == other.component) {
            if self.add_flags(flags)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn add_flags(&mut self, flags: &[Flag]) -> Result<bool, Problem> {
        let Some(component) = flags.first().map(|flag| &flag.component) else { return Ok(false) };
        let (edit, due) = (manifest_edit(self.observation, flags)?, self.due(&[]));
        let lacks_flag = due.running(component).is_some_and(|running| {
            flags.iter().any(|flag| running.arguments.flag(flag.name) != Some(&flag.value))
        });
        if edit.is_none() && !lacks_flag {
            return Ok(false);
        }
        self.lag(&format!("{component} has to restart with new flags"));
        let Some(probes) = &self.observation.probes else { return Ok(true) };
        if *component == Component::ApiServer && edit.is_some() && self.waits_for_peers(probes) {
            return Ok(true);
        }
        self.add_files(edit.into_iter().collect(), Vec::new());
        let user = self.observation.files.users.iter().find(|user| user.component() == component);
        let verification = user.cloned().map_or(VERIFY_API_SERVER, LiveStep::VerifyUser);
        self.result.plan.live = vec![LiveStep::AwaitFlags(flags.to_vec()), verification];
        Ok(true)
    }

    /// Plans the bundles, the signing keys and the leaves. Returns the files that change.
    fn add_credentials(&mut self) -> Result<Vec<PathBuf>, Problem> {
        let Self { observation, assignment: Assignment { rotation, local }, .. } = *self;
        let (files, keys) = (&observation.files, observation.keys(local));
        let switched = files.keys.iter().map(|file| signing_keys::switched(file, rotation, &keys));
        let switched: Vec<_> = switched.filter_map(Result::transpose).collect::<Result<_, _>>()?;
        let mut writes = self.leaf_writes()?;

        let mut edits = trust::edits(files, rotation, Removal::Deferred, &mut writes)?;
        let has_moved = edits.is_empty()
            && switched.is_empty()
            && writes.is_empty()
            && !self.result.needs_certificate;
        if has_moved {
            let removals = trust::edits(files, rotation, Removal::Allowed, &mut [])?;
            let probes = observation.probes.as_ref().filter(|_| !removals.is_empty());
            match probes.map(|probes| self.reason_to_keep_trust(probes)) {
                Some(Some(reason)) => self.wait(&format!("it keeps its trust, because {reason}")),
                Some(None) => edits = removals,
                None => {}
            }
        }
        edits.extend(switched);
        let written =
            edits.iter().map(|it| &it.file.target).chain(writes.iter().map(|it| &it.target));
        let written = written.cloned().collect();
        self.add_files(edits, writes);
        Ok(written)
    }

    fn reason_to_keep_trust(&self, probes: &Probes) -> Option<String> {
        let mut processes = self.observation.processes.iter().flatten();
        let behind = processes.find(|running| running.has_old_certificate);
        let behind = behind.map(|it| format!("{} holds an old certificate", it.component));
        behind.or_else(|| trust::reason_to_keep(self.assignment.rotation, probes))
    }

    fn leaf_writes(&mut self) -> Result<Vec<FileWrite>, Problem> {
        let Self { observation, assignment: Assignment { rotation, local }, .. } = *self;
        let (node, keys) = (&observation.node, observation.keys(local));
        let (leaves, mut writes) = (Leaves { node, rotation }, Vec::<FileWrite>::new());
        for stored in &node.inventory.certificates {
            // Two names may lead to one file.
            if writes.iter().any(|write| write.replaces(stored)) {
                continue;
            }
            writes.extend(
                match (leaves.due_from(stored).filter(|_| !local.is_complete), self.requested) {
                    (None, _) => leaves.with_right_chain(stored)?,
                    (Some(ca), _) if !node.is_worker() => Some(leaves.reissued(stored, ca, &keys)?),
                    (Some(_), Some(requested)) => Some(leaves.requested(stored, requested)?),
                    (Some((_, ca)), None) => {
                        self.result.needs_certificate = true;
                        self.lag(&format!(
                            "the kubelet needs a certificate from {}",
                            ca.subject().short()
                        ));
                        None
                    }
                },
            );
        }
        Ok(writes)
    }

    fn add_files(&mut self, edits: Vec<FileEdit>, writes: Vec<FileWrite>) {
        let inventory = &self.observation.node.inventory;
        let is_reissued = |write: &FileWrite| {
            inventory.certificate(write.name).is_none_or(|it| *it.leaf() != write.leaf)
        };
        let other_files: Vec<_> = edits.iter().filter_map(|edit| edit.saved_path.clone()).collect();
        let backup = (!other_files.is_empty() || writes.iter().any(is_reissued)).then(|| {
            let includes_keys = writes.iter().any(|write| write.changes_key);
            FileStep::BackUp(BackupStep { includes_keys, being_restored: None, other_files })
        });
        let count = edits.len() + writes.len();
        if count > 0 {
            self.lag(&format!("it has {} to write", text::count(count, "file")));
        }
        let (edits, writes) =
            (edits.into_iter().map(FileStep::Edit), writes.into_iter().map(FileStep::Write));
        let files = &mut self.result.plan.files;
        files.extend(FileStep::unfinished(inventory).chain(backup));
        match self.assignment.rotation.purpose {
            // A CA is trusted before anything is signed with it.
            Purpose::Rotate => files.extend(edits.chain(writes)),
            // Only the CA's old certificate shows which leaves it has capped.
            Purpose::Extend => files.extend(writes.chain(edits)),
        }
    }

    /// Each component comes after those that it depends on.
    fn add_restarts(&mut self, due: &DueRestarts<'_>) {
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

    fn add_pending_restarts(&mut self, due: &DueRestarts<'_>) {
        let servers =
            [(Component::ApiServer, due.of_api_server()), (Component::Etcd, due.of_etcd())];
        let pending =
            servers.into_iter().filter(|(_, is_owed)| *is_owed).map(|(component, _)| component);
        if self.assignment.rotation.purpose == Purpose::Extend {
            self.result.pending_restarts = pending.collect();
        }
    }

    fn waits_for_peers(&mut self, probes: &Probes) -> bool {
        let fault = probes.unhealthy_peer.as_ref();
        fault
            .inspect(|it| self.wait(&format!("it may not restart its API server, because {it}")))
            .is_some()
    }

    fn add_evidence(&mut self, due: &DueRestarts<'_>, probes: &Probes) {
        let users = self.observation.files.users.iter().map(|user| user.component());
        let needed = users.filter(|it| !matches!(it, Component::Other(_)));
        let down =
            needed.filter(|it| due.running(it).is_none()).map(|it| format!("{it} is not running"));
        let of_tokens = due.token_fault().map(|it| format!("{} {}", Component::ApiServer, it.text));
        let of_trust = probes.trust.iter().filter_map(|answer| answer.fault());
        let faults = down.chain(probes.faults.iter().cloned()).chain(of_trust).chain(of_tokens);
        self.result.lagging.extend(faults);
        if self.assignment.rotation.step >= Step::Kubelets {
            self.add_volumes(due, probes);
        }
    }

    /// A volume that is never renewed, as that of a Pod that cannot end, holds the step only for a while.
    fn add_volumes(&mut self, due: &DueRestarts<'_>, probes: &Probes) {
        let (rotation, now) = (self.assignment.rotation, self.observation.node.now);
        let roles = rotation.cas.get(&Signer::Cluster).zip(rotation.ca_roles(Signer::Cluster));
        let without_ca = probes.volumes.iter().find(|volumes| {
            roles.as_ref().is_some_and(|(change, roles)| {
                let expiry = roles.goal.validity().not_after;
                let mut cas = volumes.cas.iter();
                cas.clone().any(|ca| change.concerns(ca))
                    && !cas.any(|ca| ca.is_same_ca(roles.goal) && ca.validity().not_after >= expiry)
            })
        });
        let with_old_tokens = due.pods_with_old_tokens();
        let kubelet = due.running(&Component::Kubelet).map(|it| it.started);
        let since = kubelet.max(self.assignment.local.tokens_switched).unwrap_or(Timestamp::MAX);
        let is_overdue = duration::between(since, now) > VOLUME_TIMEOUT;
        self.result.has_current_volumes = without_ca.is_none() || is_overdue;
        if is_overdue {
            self.result
                .dependants
                .extend(with_old_tokens.into_iter().map(dependants::with_old_token));
            self.result.dependants.extend(without_ca.map(|it| dependants::with_old_ca(&it.pod)));
        } else if let Some(pod) =
            without_ca.map(|it| it.pod.as_str()).or(with_old_tokens.first().copied())
        {
            self.lag(&format!("the kubelet has not renewed the volume of pod/{pod}"));
        }
    }

    fn due<'b>(&self, written: &'b [PathBuf]) -> DueRestarts<'b>
    where
        'a: 'b,
    {
        DueRestarts { observation: self.observation, assignment: self.assignment, written }
    }

    fn wait(&mut self, reason: &str) {
        self.result.is_waiting = true;
        self.lag(reason);
    }

    fn lag(&mut self, reason: &str) {
        self.result.lagging.push(reason.to_owned());
    }
}

const VERIFY_API_SERVER: LiveStep = LiveStep::VerifyApiServer { may_restart: false, stale: None };
