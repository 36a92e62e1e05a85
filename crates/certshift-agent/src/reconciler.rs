//! One reconcile of the agent: preview, attempt the renewal, check the node, and report.

use std::time::{Duration, Instant};

use certshift_core::{Code, Problem, ReportOnce, Severity, text};
use certshift_kube::ApiClient;
use certshift_node::{CheckReport, KubeadmNode};
use jiff::Timestamp;

use crate::admin_endpoint::AgentStatus;
use crate::connect::connect;
use crate::flags::AgentFlags;
use crate::local_node::{self, ExpiryRisk};
use crate::preview::RenewalPreview;
use crate::publisher::NodeStatusPublisher;
use crate::renewer::{AttemptOutcome, PEER_POLL_INTERVAL, Renewer};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const BLOCKED_RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// How long a peer may be unhealthy before that is reported as a problem.
const PEER_GRACE_PERIOD: Duration = Duration::from_secs(120);

pub(crate) struct Reconciler<'a> {
    flags: &'a AgentFlags,
    node: &'a KubeadmNode,
    status: &'a AgentStatus,
    renewer: Renewer<'a>,
    publisher: NodeStatusPublisher,
    reported: ReportOnce,
    /// The reason for waiting that was logged last.
    last_wait_reason: String,
    peers_unhealthy_since: Option<Instant>,
}

impl<'a> Reconciler<'a> {
    pub(crate) fn new(
        flags: &'a AgentFlags,
        node: &'a KubeadmNode,
        node_name: &'a str,
        status: &'a AgentStatus,
    ) -> Self {
        Self {
            flags,
            node,
            status,
            renewer: Renewer::new(flags, node, node_name, status),
            publisher: NodeStatusPublisher::new(node_name),
            reported: ReportOnce::default(),
            last_wait_reason: String::new(),
            peers_unhealthy_since: None,
        }
    }

    /// Returns how long to wait before the next reconcile.
    pub(crate) async fn reconcile(&mut self) -> Duration {
        // Connect each time, since a renewal may have replaced the kubeconfig.
        let client = connect(&self.flags.cluster, self.node).await;
        let client = client.map(|client| client.with_timeout(REQUEST_TIMEOUT));
        let preview = self.preview().await;
        let attempt = match &preview {
            Ok(preview) => self.renewer.attempt(client.as_ref(), preview).await,
            Err(problem) => AttemptOutcome::Blocked(problem.clone()),
        };
        let attempt = self.tolerate_brief_peer_outage(attempt);

        let preview = preview.ok();
        let risk = self.risk(preview.as_ref(), &attempt);
        let requeue_after = self.requeue_after(&attempt);
        let problems = self.record(preview.as_ref(), attempt);
        let check = local_node::check(self.flags, self.node, risk).await;
        self.report(client, check, problems).await;
        requeue_after
    }

    async fn preview(&self) -> Result<RenewalPreview, Problem> {
        let dry_run = local_node::dry_run(self.flags, self.node).await?;
        let check = certshift_node::check(self.node, None).await?;
        Ok(RenewalPreview::new(dry_run, &check, self.flags.lead_time(), Timestamp::now()))
    }

    /// A peer is briefly unhealthy during its own renewal and just after it. For a grace period,
    /// an unhealthy peer is therefore a reason to wait and not a problem.
    fn tolerate_brief_peer_outage(&mut self, attempt: AttemptOutcome) -> AttemptOutcome {
        match attempt {
            AttemptOutcome::Blocked(problem) if problem.code == Code::WaitingForPeers => {
                let since = self.peers_unhealthy_since.get_or_insert_with(Instant::now);
                if since.elapsed() < PEER_GRACE_PERIOD {
                    AttemptOutcome::Waiting {
                        reason: problem.summary(),
                        requeue_after: PEER_POLL_INTERVAL,
                    }
                } else {
                    AttemptOutcome::Blocked(problem)
                }
            }
            attempt => {
                self.peers_unhealthy_since = None;
                attempt
            }
        }
    }

    fn risk(&self, preview: Option<&RenewalPreview>, attempt: &AttemptOutcome) -> ExpiryRisk {
        let is_at_risk = self.flags.report_only
            || matches!(attempt, AttemptOutcome::Blocked(_))
            || preview.is_some_and(RenewalPreview::is_urgent);
        if is_at_risk { ExpiryRisk::AtRisk } else { ExpiryRisk::OnTrack }
    }

    fn requeue_after(&self, attempt: &AttemptOutcome) -> Duration {
        let interval = self.flags.interval();
        match attempt {
            AttemptOutcome::Waiting { requeue_after, .. } => interval.min(*requeue_after),
            AttemptOutcome::Blocked(_) => interval.min(BLOCKED_RETRY_INTERVAL),
            AttemptOutcome::NothingToDo | AttemptOutcome::Ran(_) => interval,
        }
    }

    /// Logs and counts the attempt. Returns the renewal's errors if one ran, and otherwise the dry
    /// run's errors and whatever blocked the renewal.
    fn record(
        &mut self,
        preview: Option<&RenewalPreview>,
        attempt: AttemptOutcome,
    ) -> Vec<Problem> {
        let mut problems = preview.map(|preview| errors_in(preview.problems())).unwrap_or_default();
        match attempt {
            AttemptOutcome::NothingToDo => {}
            AttemptOutcome::Waiting { reason, .. } => {
                if reason != self.last_wait_reason {
                    tracing::info!("waiting, because {}", text::printable(&reason));
                }
                self.last_wait_reason = reason;
            }
            AttemptOutcome::Blocked(problem) => problems.push(problem),
            AttemptOutcome::Ran(report) => {
                if !report.changed.is_empty() {
                    self.publisher.record_renewal();
                }
                self.last_wait_reason.clear();
                self.status.count_renewal(&report);
                problems = errors_in(&report.problems);
            }
        }
        problems
    }

    /// Reports `problems` and those of `check` on the Node, in the log and at the admin endpoint.
    /// A problem that lasts gets one Event and one log line.
    async fn report(
        &mut self,
        client: Result<ApiClient, Problem>,
        check: Result<CheckReport, Problem>,
        mut problems: Vec<Problem>,
    ) {
        let found = match &check {
            Ok(check) => check.problems.clone(),
            Err(problem) => vec![problem.clone()],
        };
        for problem in found {
            problem.add_if_new(&mut problems);
        }
        let check = check.ok();
        let published = match client {
            Ok(client) => {
                self.publisher.publish(&client, check.as_ref(), &problems, &self.reported).await
            }
            Err(problem) => Err(problem),
        };
        if let Err(problem) = published {
            problem.add_if_new(&mut problems);
        }
        self.reported.update(&problems).into_iter().for_each(certshift_files::warn);
        self.status.update(check.as_ref(), problems, self.publisher.last_renewal());
    }
}

fn errors_in(problems: &[Problem]) -> Vec<Problem> {
    problems.iter().filter(|problem| problem.severity == Severity::Error).cloned().collect()
}
