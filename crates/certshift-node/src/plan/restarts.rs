//! Completes a plan from its writes: the backup before them, and the restarts and checks after them.
//!
//! A restart is owed while a process holds an older file than the one on disk, whoever wrote that.
//! So any run finishes the work of one that was killed.

use certshift_core::{Code, Problem, duration};

use super::expiry::{Deadline, default_renew_before, loopback_expiry_problem};
use super::file_write::FileWrite;
use super::policy::RenewalScope;
use super::preflight::Preflight;
use super::steps::{BackupStep, FileStep, LiveStep, Plan, Restart};
use crate::names::{CertificateName, ChangeCommand, Component};
use crate::observe::http::RequestError;
use crate::observe::inventory::StoredCertificate;
use crate::observe::kubeconfig_user::{KubeconfigUser, UserProcess};
use crate::observe::live::LiveState;
use crate::observe::observation::Observation;
use crate::problems::not_running;

/// What a renewal or a rollback has decided about the files.
pub(super) struct FileChanges {
    pub(super) command: ChangeCommand,
    pub(super) writes: Vec<FileWrite>,
    pub(super) problems: Vec<Problem>,
    /// The id of the backup that a rollback restores.
    pub(super) being_restored: Option<String>,
    pub(super) scope: RenewalScope,
}

pub(super) fn complete(observation: &Observation, changes: FileChanges) -> Plan {
    let FileChanges { command, mut writes, problems, being_restored, scope } = changes;
    // Two names may lead to one file, by a link or through two kubeconfigs.
    let mut targets = std::collections::BTreeSet::new();
    writes.retain(|write| targets.insert(write.target.clone()));

    let mut plan =
        Plan { command, files: Vec::new(), live: Vec::new(), problems, notes: Vec::new() };
    if let Some(live) = &observation.live {
        let planner = LivePlanner { observation, live, writes: &writes, scope };
        planner.add_steps(&mut plan);
    }
    plan.files.extend(FileStep::unfinished(&observation.inventory));
    if !writes.is_empty() {
        let includes_keys = writes.iter().any(|write| write.changes_key);
        plan.files.push(FileStep::BackUp(BackupStep {
            includes_keys,
            being_restored,
            other_files: Vec::new(),
        }));
    }
    plan.files.extend(writes.into_iter().map(FileStep::Write));
    plan
}

struct LivePlanner<'a> {
    observation: &'a Observation,
    live: &'a LiveState,
    writes: &'a [FileWrite],
    scope: RenewalScope,
}

impl LivePlanner<'_> {
    /// Each component comes after those that it depends on.
    fn add_steps(&self, plan: &mut Plan) {
        let inventory = &self.observation.inventory;
        let kubelet_client = inventory.certificate(CertificateName::ApiServerKubeletClient);
        if kubelet_client.is_some_and(|stored| self.write_of(stored).is_some()) {
            let note = "open `kubectl exec` and `kubectl logs -f` streams through this API server will be cut once";
            plan.notes.push(note.to_owned());
        }

        let mut users: Vec<_> = self.live.users.iter().collect();
        users.sort_by_key(|(user, _)| self.rank(user));
        let (kubelets, containers): (Vec<_>, Vec<_>) =
            users.into_iter().partition(|(user, _)| user.container.is_none());
        let mut restarted_kubelet = None;
        for (kubelet, running) in kubelets {
            if self.add_restart(plan, kubelet, running.as_ref()) == RestartOutcome::Planned {
                restarted_kubelet = Some(kubelet);
            }
        }
        plan.live.push(LiveStep::VerifyKubeletHealth);
        if inventory.layout.container(&Component::Etcd).is_some() {
            plan.live.push(LiveStep::VerifyEtcd);
        }
        self.add_api_server(plan);
        for (user, running) in containers {
            let restart = self.add_restart(plan, user, running.as_ref());
            if running.is_none() && !is_part_of_control_plane(user) {
                // It was down before, so that says nothing about the new files.
                plan.problems.push(not_running(user.component()).warning());
            } else if restart != RestartOutcome::Refused {
                plan.live.push(LiveStep::VerifyUser(user.clone()));
            }
        }
        // The kubelet's server may be an address that a container provides.
        plan.live.extend(restarted_kubelet.cloned().map(LiveStep::VerifyUser));
    }

    /// kube-vip goes last, unless its address is down: the others may need that address.
    fn rank(&self, user: &KubeconfigUser) -> u8 {
        let address = user.virtual_address();
        let is_address_down = self.live.accesses.iter().any(|access| {
            user.kubeconfigs.contains(&access.kubeconfig)
                && matches!(access.result, Err(RequestError::NotFound(_) | RequestError::Failed(_)))
        });
        match user.component() {
            _ if address.is_some() && is_address_down => 0,
            Component::Scheduler => 1,
            Component::ControllerManager => 2,
            _ if address.is_some() => 4,
            _ => 3,
        }
    }

    fn add_api_server(&self, plan: &mut Plan) {
        let renew_before = match self.scope {
            RenewalScope::ExpiringWithin(renew_before) => Some(renew_before),
            _ => None,
        };
        let Observation { inventory, now, .. } = self.observation;
        let Some(container) = inventory.layout.container(&Component::ApiServer) else { return };
        let would_start = self.preflight().check_container(container);
        if let Some(loopback) = &self.live.loopback
            && let Some(reason) = loopback_expiry_problem(loopback, renew_before, *now)
        {
            let deadline = Deadline::within(RenewalScope::Default, loopback.certificate.validity());
            match &would_start {
                Ok(()) => plan.live.push(LiveStep::RestartApiServer { reason, deadline }),
                Err(problem) => plan.problems.push(problem.clone()),
            }
        }
        let handshake = self.live.handshake(CertificateName::ApiServer);
        let stale = handshake
            .filter(|it| it.problem.as_ref().is_some_and(|problem| problem.code == Code::Stale))
            .and_then(|it| Some(Deadline::within(self.scope, it.served.as_ref()?.leaf.validity())));
        plan.live.push(LiveStep::VerifyApiServer { may_restart: would_start.is_ok(), stale });
    }

    fn add_restart(
        &self,
        plan: &mut Plan,
        user: &KubeconfigUser,
        running: Option<&UserProcess>,
    ) -> RestartOutcome {
        let inventory = &self.observation.inventory;
        let outdated = running.and_then(|running| inventory.certificate(running.outdated?));
        let mut writes = user.certificates(inventory).filter_map(|stored| self.write_of(stored));
        let first_write = writes.next();
        if outdated.is_none() && first_write.is_none() {
            return RestartOutcome::NotNeeded;
        }
        if let Err(problem) = self.preflight().check_user(user) {
            plan.problems.push(problem);
            return RestartOutcome::Refused;
        }

        let deadline = running.and_then(|running| match outdated {
            Some(stored) => Some(deadline_of_held(running, stored, self.scope)),
            None => {
                first_write?.deadline.or(running.held.map(|it| Deadline::within(self.scope, it)))
            }
        });
        let address = user.virtual_address();
        if let Some(address) = address.filter(|_| deadline.is_some()) {
            plan.notes.push(format!(
                "{} will be restarted. If it holds {address}, that address is down until it or \
                 another node takes it again, and open connections to it break",
                user.component()
            ));
        }
        plan.live.push(LiveStep::Restart(Restart { user: user.clone(), deadline }));
        RestartOutcome::Planned
    }

    fn write_of(&self, stored: &StoredCertificate) -> Option<&FileWrite> {
        self.writes.iter().find(|write| write.replaces(stored))
    }

    fn preflight(&self) -> Preflight<'_> {
        let Observation { inventory, now, .. } = self.observation;
        Preflight { inventory, writes: self.writes, now: *now }
    }
}

fn is_part_of_control_plane(user: &KubeconfigUser) -> bool {
    !matches!(user.component(), Component::Other(_)) || user.virtual_address().is_some()
}

/// What became of a process's restart.
#[derive(PartialEq, Eq)]
enum RestartOutcome {
    NotNeeded,
    Planned,
    Refused,
}

/// Returns the deadline of the certificate that `running` read before `stored` replaced it.
fn deadline_of_held(
    running: &UserProcess,
    stored: &StoredCertificate,
    scope: RenewalScope,
) -> Deadline {
    let (current, started) = (stored.leaf().validity(), running.process.started);
    let is_kubelets = stored.name().is_managed_by_kubelet();
    let lead_time = if is_kubelets {
        default_renew_before(stored)
    } else {
        Deadline::within(scope, current).lead_time
    };
    match running.held {
        Some(held) if is_kubelets => Deadline { expires: held.not_after, lead_time },
        Some(held) => Deadline::within(scope, held),
        // Something else in the file was edited.
        None if current.issued() < duration::whole_second(started) => {
            Deadline { expires: current.not_after, lead_time }
        }
        // The old certificate is gone. It was probably due when it was replaced, and it was issued
        // before the process started.
        None => {
            let if_due = duration::after(current.issued(), lead_time);
            Deadline {
                expires: if_due.min(duration::after(started, current.lifetime())),
                lead_time,
            }
        }
    }
}
