//! Makes one attempt to renew this node: observes the cluster, decides, and renews under the lock.

use std::time::Duration;

use certshift_core::{Code, Problem, Severity};
use certshift_kube::lease::ObservedLease;
use certshift_kube::{ApiClient, ApiError};
use certshift_node::{ChangeReport, KubeadmNode};
use jiff::Timestamp;

use crate::admin_endpoint::AgentStatus;
use crate::decision::{Decision, Observation, decide};
use crate::flags::AgentFlags;
use crate::local_node::{self, ApiRestartPermission};
use crate::lock::{LockState, RenewalLock};
use crate::peers::PeerHealth;
use crate::preview::RenewalPreview;

/// How soon to try again while another node renews, or is not yet healthy after its renewal.
pub(crate) const PEER_POLL_INTERVAL: Duration = Duration::from_secs(3);
const WINDOW_POLL_INTERVAL: Duration = Duration::from_secs(30);

/// The result of an attempt to renew.
pub(crate) enum AttemptOutcome {
    NothingToDo,
    /// Renewal is due, and waits for something that is expected, such as the window or the lock.
    Waiting {
        reason: String,
        requeue_after: Duration,
    },
    /// Renewal is due, but a fault prevents it.
    Blocked(Problem),
    /// A renewal ran. The report says whether it succeeded.
    Ran(ChangeReport),
}

pub(crate) struct Renewer<'a> {
    flags: &'a AgentFlags,
    node: &'a KubeadmNode,
    node_name: &'a str,
    status: &'a AgentStatus,
    /// Kept from one attempt to the next, so that a dead holder's Lease is seen to expire.
    observed_lease: ObservedLease,
}

impl<'a> Renewer<'a> {
    pub(crate) fn new(
        flags: &'a AgentFlags,
        node: &'a KubeadmNode,
        node_name: &'a str,
        status: &'a AgentStatus,
    ) -> Self {
        Self { flags, node, node_name, status, observed_lease: ObservedLease::default() }
    }

    pub(crate) async fn attempt(
        &self,
        client: Result<&ApiClient, &Problem>,
        preview: &RenewalPreview,
    ) -> AttemptOutcome {
        if self.flags.report_only {
            return AttemptOutcome::NothingToDo;
        }
        let result = match client {
            Ok(client) => self.attempt_with_api(client, preview).await.map_err(Problem::from),
            Err(problem) => Err(problem.clone()),
        };
        match result {
            Ok(attempt) => attempt,
            Err(_) if preview.is_empty() => AttemptOutcome::NothingToDo,
            // The pending restarts may be the very reason that the API does not answer.
            Err(problem) if preview.only_restarts_pending() || preview.expires_imminently() => {
                tracing::warn!("going ahead alone, because {}", problem.summary());
                let result =
                    local_node::renew(self.flags, self.node, ApiRestartPermission::Forbidden).await;
                result.map_or_else(AttemptOutcome::Blocked, AttemptOutcome::Ran)
            }
            Err(problem) => AttemptOutcome::Blocked(problem),
        }
    }

    async fn attempt_with_api(
        &self,
        client: &ApiClient,
        preview: &RenewalPreview,
    ) -> Result<AttemptOutcome, ApiError> {
        let lead_time = self.flags.lead_time();
        let mut lock =
            RenewalLock::for_agent(client, self.node_name, lead_time, &self.observed_lease);
        let mut state = self.read_lock_state(client).await?;
        let must_finish = state.is_held_by(self.node_name)
            && !preview.changes_files()
            && !preview.only_api_restart_pending();
        if preview.is_empty() && !must_finish {
            return Ok(AttemptOutcome::NothingToDo);
        }

        // Decide before acquiring the lock, and again after: its last holder may just have failed.
        let mut has_acquired = false;
        let not_renewed = loop {
            let observed = Observation {
                halt: state.halt.clone(),
                peers: PeerHealth::read(client, self.node_name).await?,
                window_is_closed: self.window_is_closed(),
                must_finish,
            };
            match decide(preview, observed, self.flags.peers_for_api_restart) {
                Decision::LeaveToAdministrator => break AttemptOutcome::NothingToDo,
                Decision::Blocked(problem) => break AttemptOutcome::Blocked(problem),
                Decision::WaitForWindow => {
                    let reason = "the maintenance window is closed".to_owned();
                    break AttemptOutcome::Waiting { reason, requeue_after: WINDOW_POLL_INTERVAL };
                }
                Decision::Renew(api_restart) if has_acquired => {
                    return Ok(AttemptOutcome::Ran(
                        self.renew_locked(&mut lock, preview, api_restart).await,
                    ));
                }
                Decision::Renew(_) => {
                    if let Some(holder) = lock.acquire_or_name_holder().await? {
                        let reason = format!("{holder} has its turn");
                        return Ok(AttemptOutcome::Waiting {
                            reason,
                            requeue_after: PEER_POLL_INTERVAL,
                        });
                    }
                    has_acquired = true;
                    state = self.read_lock_state(client).await?;
                }
            }
        };
        if state.is_held_by(self.node_name) {
            lock.release().await;
        }
        Ok(not_renewed)
    }

    /// Renews while holding `lock`, and halts all agents if the renewal fails.
    async fn renew_locked(
        &self,
        lock: &mut RenewalLock,
        preview: &RenewalPreview,
        api_restart: ApiRestartPermission,
    ) -> ChangeReport {
        tracing::info!("its turn begins");
        let result = lock.hold_during(local_node::renew(self.flags, self.node, api_restart)).await;
        let report = result.unwrap_or_else(|problem| ChangeReport {
            problems: vec![problem],
            ..ChangeReport::default()
        });
        if let Some(failure) = report.problems.iter().find(|problem| halts_agents(problem, preview))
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

    async fn read_lock_state(&self, client: &ApiClient) -> Result<LockState, ApiError> {
        let state = LockState::read(client).await?;
        self.status.set_halted(state.halt.is_some());
        Ok(state)
    }

    fn window_is_closed(&self) -> bool {
        self.flags.window.as_ref().is_some_and(|window| !window.contains(Timestamp::now()))
    }
}

/// Whether `problem` means that the renewal failed. What the dry run already knew to be wrong, such
/// as an external CA, does not.
fn halts_agents(problem: &Problem, preview: &RenewalPreview) -> bool {
    // Messages count down the time that is left, and a fix may name the newest backup, so neither
    // is compared.
    let is_same = |known: &Problem| known.code == problem.code && known.source == problem.source;
    problem.severity == Severity::Error
        && !matches!(problem.code, Code::AlreadyRunning | Code::Expiring)
        && !preview.problems().iter().any(is_same)
}
