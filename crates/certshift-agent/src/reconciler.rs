//! One reconcile of the agent: attempt the renewal, check the node, and report.

use std::time::{Duration, Instant};

use certshift_core::{Code, Problem, ReportOnce, Severity, text};
use certshift_node::Observation;

use crate::admin_endpoint::AgentStatus;
use crate::connect::Connector;
use crate::flags::AgentFlags;
use crate::node_check::{self, ExpiryRisk};
use crate::policy::decision::Hold;
use crate::policy::urgency::Urgency;
use crate::publisher::{Assessment, NodeStatusPublisher};
use crate::renewer::{Attempt, Outcome, Renewer};

/// How soon to try again while another node renews, or is not yet healthy after its renewal.
const PEER_POLL_INTERVAL: Duration = Duration::from_secs(3);
/// How soon to try again in a closed window, or after a fault.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// How long a peer may be unhealthy before that is reported as a problem.
const PEER_GRACE_PERIOD: Duration = Duration::from_secs(120);

pub(crate) struct Reconciler<'a> {
    flags: &'a AgentFlags,
    connector: Connector<'a>,
    status: &'a AgentStatus,
    renewer: Renewer<'a>,
    publisher: NodeStatusPublisher,
    reported: ReportOnce,
    /// The reason for waiting that was logged last.
    last_wait_reason: String,
    peers_unhealthy_since: Option<Instant>,
}

/// What an attempt leaves to report.
struct Findings {
    problems: Vec<Problem>,
    risk: ExpiryRisk,
    retry_after: Option<Duration>,
}

impl<'a> Reconciler<'a> {
    pub(crate) fn new(
        flags: &'a AgentFlags,
        connector: Connector<'a>,
        node_name: &'a str,
        status: &'a AgentStatus,
        observation: Observation,
    ) -> Self {
        Self {
            flags,
            connector,
            status,
            renewer: Renewer::new(flags, connector.node, node_name, status, observation),
            publisher: NodeStatusPublisher::new(node_name),
            reported: ReportOnce::default(),
            last_wait_reason: String::new(),
            peers_unhealthy_since: None,
        }
    }

    pub(crate) fn interval(&self) -> Duration {
        self.flags.interval(self.renewer.lead_time())
    }

    /// Returns how long to wait before the next reconcile.
    pub(crate) async fn reconcile(&mut self) -> Duration {
        let retry_after = match self.attempt_and_check().await {
            Ok((assessment, findings)) => {
                let is_published = self.report(Some(assessment), findings.problems).await;
                findings.retry_after.or((!is_published).then_some(RETRY_INTERVAL))
            }
            Err(problem) => {
                self.report(None, vec![problem]).await;
                Some(RETRY_INTERVAL)
            }
        };
        self.interval().min(retry_after.unwrap_or(Duration::MAX))
    }

    async fn attempt_and_check(&mut self) -> Result<(Assessment, Findings), Problem> {
        let attempt = self.renewer.attempt().await?;
        let has_run = matches!(attempt.outcome, Outcome::Ran(_));
        let has_work = !has_run && !matches!(attempt.outcome, Outcome::Held(Hold::NothingDue));
        let findings = self.record(attempt);
        if has_run {
            self.renewer.observe().await?;
        }
        let observation = self.renewer.observation();
        let assessment = Assessment {
            check: node_check::check(observation, self.flags.renew_before, findings.risk),
            is_waiting_its_turn: has_work && findings.risk == ExpiryRisk::OnTrack,
            renews_loopback: self.renewer.has_peers_for_api_restart(),
        };
        Ok((assessment, findings))
    }

    /// Logs and counts the attempt.
    fn record(&mut self, attempt: Attempt) -> Findings {
        let Attempt { outcome, urgency, mut problems } = attempt;
        let peers_unhealthy_since = self.peers_unhealthy_since.take();
        let mut is_at_risk = self.flags.report_only || urgency >= Urgency::Near;
        let retry_after = match outcome {
            Outcome::Held(Hold::NothingDue) => None,
            Outcome::Held(Hold::WindowClosed) => {
                self.log_wait("the maintenance window is closed".to_owned());
                Some(RETRY_INTERVAL)
            }
            Outcome::Held(Hold::LeaseHeldBy(holder)) => {
                self.log_wait(format!("{holder} has its turn"));
                Some(PEER_POLL_INTERVAL)
            }
            Outcome::Held(Hold::Fault(problem)) => {
                // A peer is briefly unhealthy during its own renewal, and just after it.
                if problem.code == Code::WaitingForPeers {
                    self.peers_unhealthy_since = peers_unhealthy_since.or(Some(Instant::now()));
                }
                if self
                    .peers_unhealthy_since
                    .is_some_and(|since| since.elapsed() < PEER_GRACE_PERIOD)
                {
                    self.log_wait(problem.summary());
                    Some(PEER_POLL_INTERVAL)
                } else {
                    problems.push(problem);
                    is_at_risk = true;
                    Some(RETRY_INTERVAL)
                }
            }
            Outcome::Ran(report) => {
                if !report.changed.is_empty() {
                    self.publisher.record_renewal();
                }
                self.last_wait_reason.clear();
                self.status.count_renewal(&report);
                // The check that follows finds the other warnings.
                let is_news = |it: &Problem| {
                    it.severity == Severity::Error || it.code == Code::LifetimeExtended
                };
                problems = report.problems.into_iter().filter(is_news).collect();
                // Restarts may still be owed. After a failure, an early retry would most likely fail too.
                report.failure.is_none().then_some(RETRY_INTERVAL)
            }
        };
        let risk = if is_at_risk { ExpiryRisk::AtRisk } else { ExpiryRisk::OnTrack };
        Findings { problems, risk, retry_after }
    }

    fn log_wait(&mut self, reason: String) {
        if reason != self.last_wait_reason {
            tracing::info!("waiting, because {}", text::printable(&reason));
        }
        self.last_wait_reason = reason;
    }

    /// Reports `problems` and those of the check on the Node, in the log and at the admin endpoint.
    /// A problem that lasts gets one Event and one log line. Returns whether the Node was reached.
    async fn report(&mut self, assessment: Option<Assessment>, mut problems: Vec<Problem>) -> bool {
        let check = assessment.as_ref().map(|it| &it.check);
        for problem in check.iter().flat_map(|check| &check.problems) {
            problem.clone().add_if_new(&mut problems);
        }
        let published = match self.connector.connect().await {
            Ok(client) => {
                self.publisher
                    .publish(&client, assessment.as_ref(), &problems, &self.reported)
                    .await
            }
            Err(problem) => Err(problem),
        };
        let is_published = published.map_err(|problem| problem.add_if_new(&mut problems)).is_ok();
        self.reported.update(&problems).into_iter().for_each(certshift_files::warn);
        self.status.update(check, problems, self.publisher.last_renewal());
        is_published
    }
}
