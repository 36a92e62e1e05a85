//! Makes one attempt to renew this node: observes it and the cluster, and carries out the decision.

use std::time::{Duration, Instant};

use certshift_core::{Code, Problem, Severity, text};
use certshift_node::{
    ApplyOptions, ChangeReport, KubeadmNode, Lifetime, NodeLock, Observation, Permit, Plan, apply,
    plan_renewal, shortest_lead_time,
};
use jiff::Timestamp;

use crate::admin_endpoint::AgentStatus;
use crate::connect::Connector;
use crate::flags::AgentFlags;
use crate::kubeadm_config::read_lifetime;
use crate::lock::{LockState, RenewalLock};
use crate::peers::read_peers;
use crate::policy::cluster::{Answers, ApiFault, ClusterHistory};
use crate::policy::decision::{Decision, Hold, Situation, decide, halts_agents, must_write_files};
use crate::policy::urgency::{Urgency, lease_duration};

/// The holder, where the agent only knows that it came second.
const UNKNOWN_HOLDER: &str = "another node";
const LOCAL_HOLDER: &str = "another certshift on this node";

/// What became of an attempt, with what its plan had found.
pub(crate) struct Attempt {
    pub(crate) outcome: Outcome,
    pub(crate) urgency: Urgency,
    pub(crate) problems: Vec<Problem>,
}

pub(crate) enum Outcome {
    Held(Hold),
    /// A renewal ran. The report says whether it succeeded.
    Ran(ChangeReport),
}

pub(crate) struct Renewer<'a> {
    flags: &'a AgentFlags,
    node: &'a KubeadmNode,
    node_name: &'a str,
    status: &'a AgentStatus,
    /// The latest observation of the node that succeeded.
    observation: Observation,
    history: ClusterHistory,
    /// The cluster's policy as it was last read, so that it also holds while the API is gone.
    configured_lifetime: Option<Duration>,
    has_failed_alone: bool,
    has_peers_for_api_restart: bool,
}

/// A decision, with all that is needed to carry it out.
struct Decided {
    decision: Decision,
    plan: Plan,
    lock_state: LockState,
    urgency: Urgency,
    problems: Vec<Problem>,
}

impl<'a> Renewer<'a> {
    pub(crate) fn new(
        flags: &'a AgentFlags,
        node: &'a KubeadmNode,
        node_name: &'a str,
        status: &'a AgentStatus,
        observation: Observation,
    ) -> Self {
        Self {
            flags,
            node,
            node_name,
            status,
            observation,
            history: ClusterHistory::default(),
            configured_lifetime: None,
            has_failed_alone: false,
            has_peers_for_api_restart: false,
        }
    }

    pub(crate) async fn attempt(&mut self) -> Result<Attempt, Problem> {
        let decided = self.observe_and_decide().await?;
        // The node's lock comes before the Lease. Without it, a Lease in this node's name may be in
        // use by a second agent here, and the files may change under the plan.
        let hold = match decided.decision {
            Decision::Hold(hold) => hold,
            _ => match NodeLock::acquire(self.node) {
                Ok(node_lock) => return self.attempt_locked(&node_lock).await,
                Err(problem) if problem.code == Code::AlreadyRunning => {
                    Hold::LeaseHeldBy(LOCAL_HOLDER.to_owned())
                }
                Err(problem) => Hold::Fault(problem),
            },
        };
        Ok(Attempt {
            outcome: Outcome::Held(hold),
            urgency: decided.urgency,
            problems: decided.problems,
        })
    }

    pub(crate) async fn observe(&mut self) -> Result<(), Problem> {
        let mut observation = Observation::of(self.node).await?;
        observation.remember(&self.observation);
        self.observation = observation;
        Ok(())
    }

    pub(crate) fn observation(&self) -> &Observation {
        &self.observation
    }

    /// Whether the cluster is large enough for this agent to renew the loopback certificate.
    pub(crate) fn has_peers_for_api_restart(&self) -> bool {
        self.has_peers_for_api_restart
    }

    /// Returns the shortest lead time among the node's certificates.
    pub(crate) fn lead_time(&self) -> Duration {
        let policy = self.flags.policy(self.configured_lifetime);
        shortest_lead_time(&self.observation, policy).unwrap_or(Duration::MAX)
    }

    async fn observe_and_decide(&mut self) -> Result<Decided, Problem> {
        self.observe().await?;
        let (mut lock_state, mut problems) = (LockState::default(), Vec::new());
        let cluster = if self.flags.report_only {
            None
        } else {
            let answers = self.read_cluster(&mut lock_state, &mut problems).await;
            Some(self.history.record(self.node_name, answers, Instant::now()))
        };
        let mut plan = plan_renewal(&self.observation, self.flags.policy(self.configured_lifetime));
        problems
            .extend(plan.problems().iter().filter(|it| it.severity == Severity::Error).cloned());
        if !cluster
            .as_ref()
            .is_some_and(|it| it.allows_api_restart(self.flags.peers_for_api_restart))
        {
            plan.forbid_api_restart();
        }
        let (deadlines, now) = (plan.deadlines(), Timestamp::now());
        let decision = cluster.as_ref().map_or(Decision::Hold(Hold::NothingDue), |cluster| {
            let situation = Situation {
                work: plan.work(),
                deadlines: &deadlines,
                cluster,
                window_is_closed: self.flags.window.as_ref().is_some_and(|it| !it.contains(now)),
                has_failed_alone: self.has_failed_alone,
            };
            decide(&situation, now)
        });
        Ok(Decided { decision, plan, lock_state, urgency: Urgency::of(&deadlines, now), problems })
    }

    /// The Lease is read before the peers. Taking it then fails if any of them has renewed since.
    async fn read_cluster(
        &mut self,
        lock_state: &mut LockState,
        problems: &mut Vec<Problem>,
    ) -> Result<Answers, ApiFault> {
        let client = self.connector().connect().await.map_err(ApiFault::Refusal)?;
        *lock_state = LockState::read(&client).await?;
        self.status.set_halted(lock_state.halt().is_some());
        let peers = read_peers(&client, self.node_name).await;
        if peers.has_own_node {
            self.has_peers_for_api_restart = peers.total >= self.flags.peers_for_api_restart;
        }
        if self.flags.lifetime() == Lifetime::Keep {
            match read_lifetime(&client).await {
                Ok(lifetime) => self.configured_lifetime = lifetime,
                Err(error) => problems.push(Problem::from(error).warning()),
            }
        }
        Ok(Answers { lease: lock_state.held(), halt: lock_state.halt(), peers })
    }

    async fn attempt_locked(&mut self, node_lock: &NodeLock) -> Result<Attempt, Problem> {
        let Decided { decision, plan, lock_state, urgency, problems } =
            self.observe_and_decide().await?;
        let lock = RenewalLock {
            connector: self.connector(),
            identity: self.node_name.to_owned(),
            duration: lease_duration(self.lead_time()),
            timeout: self.flags.timeout,
        };
        let outcome = match decision {
            Decision::Hold(hold) => Outcome::Held(hold),
            Decision::Release(hold) => {
                lock.release().await;
                Outcome::Held(hold)
            }
            Decision::Renew => match lock.take(lock_state).await {
                Ok(true) => Outcome::Ran(self.renew_locked(node_lock, &lock, &plan).await),
                Ok(false) => Outcome::Held(Hold::LeaseHeldBy(UNKNOWN_HOLDER.to_owned())),
                Err(cause) if must_write_files(plan.work(), urgency) => {
                    self.write_files(node_lock, plan, &cause).await
                }
                Err(problem) => Outcome::Held(Hold::Fault(problem)),
            },
            Decision::RenewAlone(cause) => {
                tracing::warn!("going ahead alone, because {}", cause.summary());
                self.renew_alone(node_lock, &plan).await
            }
            Decision::WriteFiles(cause) => self.write_files(node_lock, plan, &cause).await,
        };
        Ok(Attempt { outcome, urgency, problems })
    }

    async fn write_files(
        &mut self,
        node_lock: &NodeLock,
        mut plan: Plan,
        cause: &Problem,
    ) -> Outcome {
        tracing::warn!("writing the files and restarting nothing, because {}", cause.summary());
        plan.keep_only_files();
        self.renew_alone(node_lock, &plan).await
    }

    async fn renew_alone(&mut self, node_lock: &NodeLock, plan: &Plan) -> Outcome {
        let report = self.apply(node_lock, plan, None).await;
        self.has_failed_alone = report.failure.is_some();
        Outcome::Ran(report)
    }

    /// Renews while holding `lock`, and halts all agents if the renewal fails.
    async fn renew_locked(
        &mut self,
        node_lock: &NodeLock,
        lock: &RenewalLock<'_>,
        plan: &Plan,
    ) -> ChangeReport {
        tracing::info!("its turn begins");
        self.has_failed_alone = false;
        let report = lock.hold_during(self.apply(node_lock, plan, Some(lock))).await;
        if let Some(failure) = report.failure.as_ref().filter(|failure| halts_agents(failure))
            && lock.halt(failure).await.is_err()
        {
            // The other agents could not be told to stop. Keep the lock, so that they wait and the
            // next attempt looks at the work again.
            return report;
        }
        tracing::info!("its turn ends");
        lock.release().await;
        report
    }

    async fn apply(
        &self,
        node_lock: &NodeLock,
        plan: &Plan,
        permit: Option<&dyn Permit>,
    ) -> ChangeReport {
        let options = ApplyOptions {
            timeout: self.flags.timeout,
            on_progress: &|line| tracing::info!("{}", text::printable(line)),
            permit,
        };
        let result = apply(self.node, node_lock, &self.observation, plan, options).await;
        result.unwrap_or_else(|problem| ChangeReport {
            failure: Some(problem.clone()),
            problems: vec![problem],
            ..ChangeReport::default()
        })
    }

    fn connector(&self) -> Connector<'a> {
        Connector::new(&self.flags.cluster, self.node)
    }
}
