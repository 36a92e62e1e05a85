//! Puts a node's plan for one step together, and says what the node still lacks.

mod credentials;
mod evidence;
mod live_steps;
mod manifests;

use std::path::PathBuf;

use certshift_core::issue::Issued;
use certshift_core::{Problem, Severity};

use super::dependants;
use super::restarts::DueRestarts;
use crate::names::{CertificateName, ChangeCommand, Component};
use crate::observe::rotation::observation::RotationObservation;
use crate::plan::steps::{LiveStep, Plan};
use crate::rotation::journal::{Assignment, LocalProgress};
use crate::rotation::state::{Purpose, Rotation};
use crate::rotation::step::Step;

const VERIFY_API_SERVER: LiveStep = LiveStep::VerifyApiServer { may_restart: false, stale: None };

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
