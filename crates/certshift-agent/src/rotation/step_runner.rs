//! Carries out the present step on this node, as far as it is allowed to.

use std::time::{Duration, Instant};

use certshift_core::issue::Issued;
use certshift_core::{Problem, text};
use certshift_kube::ApiClient;
use certshift_node::{
    ApplyOptions, Journal, KubeadmNode, NodeLock, Permit, Position, RotationObservation,
    RotationPlan, Signer, apply_steps, plan_repairs, plan_step,
};

use super::certificate_request::CertificateRequest;
use super::members;
use super::policy::member::Member;
use super::policy::permission::{
    ErrorEffect, Permission, Situation, Work, decide, effect_of, keeps_error, may_worker_restart,
};
use super::policy::report::{StepError, reasons};
use crate::connect::Connector;
use crate::lock::{LockState, RenewalLock};
use crate::policy::lease_silence::LeaseSilence;
use crate::policy::urgency::MIN_LEASE_DURATION;

/// After a failure, an early retry would most likely fail too.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// A step takes up to this many plans: the CA's key file, two manifests, the credentials, and the
/// removal of trust.
const MAX_PLANS: usize = 5;

pub(super) struct StepRunner<'a> {
    pub(super) node: &'a KubeadmNode,
    pub(super) node_name: &'a str,
    pub(super) connector: Connector<'a>,
    /// How long each component may take to come back.
    pub(super) timeout: Duration,
    pub(super) memory: RunnerMemory,
}

#[derive(Default)]
pub(super) struct RunnerMemory {
    lease: LeaseSilence,
    request: Option<CertificateRequest>,
    failure: Option<Failure>,
}

struct Failure {
    position: Position,
    problem: Problem,
    effect: ErrorEffect,
    time: Instant,
}

/// The node as it was last observed, and its plan.
pub(super) struct Assessed {
    pub(super) observation: RotationObservation,
    pub(super) plan: RotationPlan,
    /// The control-plane nodes, if this is one and the API has listed them.
    members: Option<Vec<Member>>,
}

pub(super) struct Outcome {
    pub(super) assessed: Assessed,
    pub(super) has_failed: bool,
    pub(super) wants_turn: bool,
}

impl StepRunner<'_> {
    /// Puts back the cross-signed certificates. Returns whether any were missing.
    pub(super) async fn repair(
        &self,
        observation: &RotationObservation,
        journal: &Journal,
    ) -> Result<bool, Problem> {
        if !plan_repairs(observation, journal.rotation()).writes_files() {
            return Ok(false);
        }
        let lock = NodeLock::acquire(self.node)?;
        let observation = RotationObservation::of_files(self.node)?;
        let plan = plan_repairs(&observation, journal.rotation());
        self.apply(&lock, &Assessed { observation, plan, members: None }, None).await.map(|()| true)
    }

    /// `client` is `None` if the API does not answer. `announce` is given each plan that has restarts.
    pub(super) async fn run(
        &mut self,
        client: Option<&ApiClient>,
        journal: &mut Journal,
        announce: impl AsyncFn(&Assessed, &Journal),
    ) -> Result<Outcome, Problem> {
        let position = journal.rotation().position();
        self.memory.failure.take_if(|failure| failure.position != position);
        // The Lease is read before the peers. Taking it then fails if any of them has worked since.
        let lock_state = self.read_lock(client).await;
        let mut assessed = self.assess(client, journal, None).await?;
        let is_backing_off =
            self.memory.failure.as_ref().is_some_and(|it| it.time.elapsed() < RETRY_INTERVAL);
        self.memory.failure.take_if(|failure| !keeps_error(failure.effect, is_backing_off));
        let wait = match (is_backing_off, assessed.observation.node.is_worker()) {
            (true, _) => Ok(None),
            (false, true) => self.run_on_worker(client, journal, &mut assessed).await,
            (false, false) => {
                self.run_on_control_plane(client, journal, lock_state, &mut assessed, announce)
                    .await
            }
        };
        // A worker takes no Lease, so each of its attempts is work on the step.
        let has_begun = assessed.observation.node.is_worker()
            || journal.local.begun.as_ref() == Some(&position);
        let mut is_latest = is_backing_off;
        let wait = match wait.map_err(|problem| (effect_of(problem.code, has_begun), problem)) {
            Err((ErrorEffect::Waits, problem)) => Some(problem.summary()),
            Err((effect, problem)) => {
                certshift_files::warn(&problem);
                is_latest = true;
                self.memory.failure =
                    Some(Failure { position, problem, effect, time: Instant::now() });
                None
            }
            Ok(wait) => wait,
        };
        let plan = &mut assessed.plan;
        self.memory.failure.take_if(|_| plan.lagging.is_empty());
        let failure = self.memory.failure.as_ref().map(|it| match is_latest {
            true => StepError::Latest(it.problem.summary()),
            false => StepError::Earlier(it.problem.summary()),
        });
        let wants_turn = assessed.observation.node.is_worker() && !plan.restarts().is_empty();
        let has_failed =
            self.memory.failure.as_ref().is_some_and(|it| it.effect == ErrorEffect::FailsStep);
        plan.is_waiting = failure.is_none() && (plan.is_waiting || wait.is_some());
        plan.lagging = reasons(std::mem::take(&mut plan.lagging), wait, failure);
        Ok(Outcome { assessed, has_failed, wants_turn })
    }

    /// Returns why the node waits, if it does.
    async fn run_on_control_plane(
        &mut self,
        client: Option<&ApiClient>,
        journal: &mut Journal,
        lock_state: Option<LockState>,
        assessed: &mut Assessed,
        announce: impl AsyncFn(&Assessed, &Journal),
    ) -> Result<Option<String>, Problem> {
        let (rotation, lease) = (journal.rotation(), self.memory.lease.state_for(self.node_name));
        let permission = decide(&Situation {
            rotation,
            node_name: self.node_name,
            work: work_of(&assessed.plan),
            has_begun: journal.local.begun == Some(rotation.position()),
            cluster: lock_state
                .as_ref()
                .and(assessed.members.as_deref())
                .map(|members| (&lease, members)),
        });
        let lock = RenewalLock {
            connector: self.connector,
            identity: self.node_name.to_owned(),
            duration: MIN_LEASE_DURATION,
            timeout: self.timeout,
        };
        match permission {
            Permission::Idle => {}
            Permission::Wait(reason) => return Ok(Some(reason)),
            // The node's lock shows that no renewal on this node is using the Lease.
            Permission::Release => {
                if let Ok(_node_lock) = NodeLock::acquire(self.node) {
                    lock.release().await;
                }
            }
            Permission::WriteFiles => *assessed = self.write_files(client, journal, None).await?,
            Permission::TakeLease => {
                let node_lock = NodeLock::acquire(self.node)?;
                if !lock.take(lock_state.unwrap_or_default()).await? {
                    return Ok(Some("another node has its turn".to_owned()));
                }
                let result =
                    lock.hold_during(self.work(&node_lock, &lock, journal, announce)).await;
                lock.release().await;
                *assessed = result?;
            }
        }
        Ok(None)
    }

    async fn work(
        &self,
        node_lock: &NodeLock,
        lock: &RenewalLock<'_>,
        journal: &mut Journal,
        announce: impl AsyncFn(&Assessed, &Journal),
    ) -> Result<Assessed, Problem> {
        journal.local.begun = Some(journal.rotation().position());
        journal.write(self.node)?;
        for _ in 0..MAX_PLANS {
            let assessed =
                self.assess(self.connector.connect().await.ok().as_ref(), journal, None).await?;
            if work_of(&assessed.plan) == Work::None {
                return Ok(assessed);
            }
            announce(&assessed, journal).await;
            self.apply(node_lock, &assessed, Some(lock)).await?;
        }
        self.assess(self.connector.connect().await.ok().as_ref(), journal, None).await
    }

    async fn run_on_worker(
        &mut self,
        client: Option<&ApiClient>,
        journal: &mut Journal,
        assessed: &mut Assessed,
    ) -> Result<Option<String>, Problem> {
        if assessed.plan.writes_files() {
            *assessed = self.write_files(client, journal, None).await?;
        }
        let Some(client) = client else { return Ok(None) };
        let ca = journal.rotation().ca_roles(Signer::Cluster).map(|roles| roles.signs.clone());
        if let Some(ca) = ca.filter(|_| assessed.plan.needs_certificate) {
            match CertificateRequest::poll(&mut self.memory.request, client, self.node_name, &ca)
                .await
            {
                Ok(issued) => {
                    *assessed = self.write_files(Some(client), journal, Some(&issued)).await?
                }
                Err(problem) => return Ok(Some(problem.summary())),
            }
        }
        if assessed.plan.restarts().is_empty() || assessed.plan.writes_files() {
            return Ok(None);
        }
        if !may_worker_restart(journal.rotation(), self.node_name) {
            return Ok(Some("its kubelet restarts only in its turn".to_owned()));
        }
        self.apply(&NodeLock::acquire(self.node)?, assessed, None).await?;
        *assessed = self.assess(Some(client), journal, None).await?;
        Ok(None)
    }

    /// Writes the files of a fresh plan, and restarts nothing.
    async fn write_files(
        &self,
        client: Option<&ApiClient>,
        journal: &mut Journal,
        requested: Option<&Issued>,
    ) -> Result<Assessed, Problem> {
        let lock = NodeLock::acquire(self.node)?;
        journal.local.begun = Some(journal.rotation().position());
        journal.write(self.node)?;
        let mut assessed = self.assess(client, journal, requested).await?;
        if !assessed.plan.edits_manifest() {
            assessed.plan.plan.keep_only_files();
            self.apply(&lock, &assessed, None).await?;
        }
        self.assess(client, journal, None).await
    }

    /// A control-plane node that cannot list its peers is not probed. Its plan then removes no
    /// trust, and restarts nothing.
    async fn assess(
        &self,
        client: Option<&ApiClient>,
        journal: &Journal,
        requested: Option<&Issued>,
    ) -> Result<Assessed, Problem> {
        let mut observation = RotationObservation::of_files(self.node)?;
        let members = match client.filter(|_| !observation.node.is_worker()) {
            Some(client) => {
                members::read_control_plane(client, observation.cluster_cas()).await.ok()
            }
            None => None,
        };
        if members.is_some() || observation.node.is_worker() {
            let peers = members.iter().flatten().filter(|member| member.name != self.node_name);
            let peers: Vec<_> = peers.filter_map(|member| member.api_server.clone()).collect();
            observation.add_probes(journal.assignment(), &peers).await;
        }
        let plan = plan_step(&observation, journal.assignment(), requested);
        Ok(Assessed { observation, plan, members })
    }

    async fn read_lock(&mut self, client: Option<&ApiClient>) -> Option<LockState> {
        let state = match client.filter(|_| !self.connector.is_kubelet()) {
            Some(client) => LockState::read(client).await.ok(),
            None => None,
        };
        match &state {
            Some(state) => self.memory.lease.record_read(state.held(), Instant::now()),
            None => self.memory.lease.record_failed_read(),
        }
        state
    }

    async fn apply(
        &self,
        lock: &NodeLock,
        assessed: &Assessed,
        permit: Option<&dyn Permit>,
    ) -> Result<(), Problem> {
        let on_progress = &|line: &str| tracing::info!("{}", text::printable(line));
        let options = ApplyOptions { timeout: self.timeout, on_progress, permit };
        let report =
            apply_steps(self.node, lock, &assessed.observation.node, &assessed.plan.plan, options)
                .await?;
        report.failure.map_or(Ok(()), Err)
    }
}

fn work_of(plan: &RotationPlan) -> Work {
    match (plan.restarts().is_empty(), plan.writes_files()) {
        (false, _) => Work::Restarts,
        (true, true) => Work::Files,
        (true, false) => Work::None,
    }
}
