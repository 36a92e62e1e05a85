//! One round of the agent: whether to renew now, and what to tell.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::{Code, Problem, Severity, text};
use certshift_node::{Node, Outcome, Report};
use jiff::Timestamp;

use super::admin::Vitals;
use super::lock::Turn;
use super::plan::{self as work, Work};
use super::publisher::Publisher;
use super::{Settings, peers};
use certshift_kube::legacy::api::{Cluster, Sighting};

/// How soon it looks again while another node has its turn, or is not yet healthy after it.
const SOON: Duration = Duration::from_secs(3);
const PEERS_GRACE: Duration = Duration::from_secs(120);

pub(crate) struct Agent {
    settings: Settings,
    node: Node,
    name: String,
    publisher: Publisher,
    vitals: Arc<Vitals>,
    told: BTreeSet<(Code, String)>,
    last_wait: String,
    sighting: Sighting,
    peers_down_since: Option<Instant>,
}

/// What came of a round's work.
enum Step {
    Nothing,
    /// As it should: for its window or its turn. Look again after this long.
    Waits(String, Duration),
    /// As it should not.
    Blocked(Problem),
    Done(Outcome),
}

impl Agent {
    pub(crate) fn new(settings: Settings, node: Node, name: String, vitals: Arc<Vitals>) -> Self {
        Self {
            publisher: Publisher::new(&name),
            settings,
            node,
            name,
            vitals,
            told: BTreeSet::new(),
            last_wait: String::new(),
            sighting: Sighting::default(),
            peers_down_since: None,
        }
    }

    /// Returns when to look again.
    pub(crate) async fn round(&mut self) -> Duration {
        // Anew each time, since a renewal may have replaced the kubeconfig.
        let cluster = crate::connect::connect(&self.settings.access, &self.node)
            .await
            .map(|it| it.with_timeout(Duration::from_secs(10)));
        let work = Work::foresee(&self.settings, &self.node).await;
        let step = match &work {
            Ok(work) => self.attempt(cluster.as_ref(), work).await,
            Err(problem) => Step::Blocked(problem.clone()),
        };
        let step = self.excuse_peers(step);
        // What is only waiting for its turn is no cause for alarm.
        let is_late = self.settings.report_only
            || matches!(step, Step::Blocked(_))
            || work.as_ref().is_ok_and(Work::is_urgent);
        let mut problems = work.map(|work| work.preview.problems).unwrap_or_default();
        problems.retain(|problem| problem.severity == Severity::Error);
        let mut pause = self.settings.interval();
        match step {
            Step::Nothing => {}
            Step::Waits(why, again) => {
                if std::mem::replace(&mut self.last_wait, why) != self.last_wait {
                    tracing::info!("waiting, because {}", text::printable(&self.last_wait));
                }
                pause = pause.min(again);
            }
            Step::Blocked(problem) => {
                pause = pause.min(SOON * 10);
                problems.push(problem);
            }
            Step::Done(outcome) => {
                if !outcome.changed.is_empty() {
                    self.publisher.note_renewal();
                }
                self.last_wait.clear();
                self.vitals.count(&outcome);
                problems = outcome.problems;
                problems.retain(|problem| problem.severity == Severity::Error);
            }
        }
        let report = work::check(&self.settings, &self.node, is_late).await;
        for problem in report
            .as_ref()
            .map_or_else(|problem| vec![problem.clone()], |report| report.problems.clone())
        {
            if problems.iter().all(|known| key(known) != key(&problem)) {
                problems.push(problem);
            }
        }
        self.tell(cluster, report.ok(), problems).await;
        pause
    }

    /// A node is unhealthy for a moment in its turn, and just after it.
    fn excuse_peers(&mut self, step: Step) -> Step {
        let since = self.peers_down_since.take().unwrap_or_else(Instant::now);
        match step {
            Step::Blocked(problem) if problem.code == Code::WaitingForPeers => {
                self.peers_down_since = Some(since);
                if since.elapsed() < PEERS_GRACE {
                    Step::Waits(problem.summary(), SOON)
                } else {
                    Step::Blocked(problem)
                }
            }
            step => step,
        }
    }

    async fn attempt(&self, cluster: Result<&Cluster, &Problem>, work: &Work) -> Step {
        if self.settings.report_only {
            return Step::Nothing;
        }
        let in_turn = async { self.in_turn(cluster.map_err(Problem::clone)?, work).await };
        match in_turn.await {
            Ok(step) => step,
            Err(_) if work.is_none() => Step::Nothing,
            // Half-done work may be the very reason that there is no API.
            Err(problem) if work.is_half_done() || work.is_last_chance() => {
                tracing::warn!("going ahead alone, because {}", problem.summary());
                work::renew(&self.settings, &self.node, false, false)
                    .await
                    .map_or_else(Step::Blocked, Step::Done)
            }
            Err(problem) => Step::Blocked(problem),
        }
    }

    /// Fails only if the API does.
    async fn in_turn(&self, cluster: &Cluster, work: &Work) -> Result<Step, Problem> {
        let mut turn =
            Turn::new(cluster, self.name.clone(), self.settings.lead_time(), &self.sighting);
        let (mut has_turn, mut was_own) = (false, None);
        // All is asked again once it has the turn: the node before it may have failed just now.
        loop {
            let standing = turn.standing().await?;
            self.vitals.note_halt(standing.halt.is_some());
            // An agent that ended here while it had the turn has left work to finish, or to verify.
            let must_finish = *was_own.get_or_insert(standing.is_own)
                && work.preview.changed.is_empty()
                && !work.is_only_an_api_restart();
            if work.is_none() && !must_finish {
                return Ok(Step::Nothing);
            }
            let peers = peers::survey(cluster, &self.name).await?;
            let may_restart_api =
                peers.problem.is_none() && peers.healthy >= self.settings.peers_for_api_restart;
            let is_closed = self
                .settings
                .window
                .as_ref()
                .is_some_and(|window| !window.contains(Timestamp::now()));
            let hindrance = match (standing.halt, peers.problem) {
                // The check says what a person has to do.
                _ if work.is_only_an_api_restart() && !may_restart_api => Some(Step::Nothing),
                _ if work.is_urgent() || must_finish => None,
                (Some(halt), _) => Some(Step::Blocked(halt)),
                _ if is_closed && !work.is_half_done() => {
                    Some(Step::Waits("the maintenance window is closed".to_owned(), SOON * 10))
                }
                (_, problem) => problem.map(Step::Blocked),
            };
            if let Some(step) = hindrance {
                if standing.is_own {
                    turn.end().await;
                }
                return Ok(step);
            } else if has_turn {
                return Ok(Step::Done(self.renew(&mut turn, work, may_restart_api).await));
            } else if let Some(holder) = turn.try_take().await? {
                return Ok(Step::Waits(format!("{holder} has its turn"), SOON));
            }
            has_turn = true;
        }
    }

    async fn renew(&self, turn: &mut Turn, work: &Work, may_restart_api: bool) -> Outcome {
        tracing::info!("its turn begins");
        let outcome =
            turn.keep_during(work::renew(&self.settings, &self.node, false, may_restart_api)).await;
        let outcome = outcome
            .unwrap_or_else(|problem| Outcome { problems: vec![problem], ..Outcome::default() });
        // What was known to be wrong beforehand, such as an external CA, is no failure of this renewal.
        let is_new = |problem: &&Problem| {
            problem.severity == Severity::Error
                && !matches!(problem.code, Code::AlreadyRunning | Code::Expiring)
                && work.preview.problems.iter().all(|known| key(known) != key(problem))
        };
        let halted = match outcome.problems.iter().find(is_new) {
            Some(failure) => turn.halt(failure).await,
            None => Ok(()),
        };
        // If the others cannot be told to stop, the turn is kept, and the work is looked at again.
        if halted.is_ok() {
            tracing::info!("its turn ends");
            turn.end().await;
        }
        outcome
    }

    async fn tell(
        &mut self,
        cluster: Result<Cluster, Problem>,
        report: Option<Report>,
        mut problems: Vec<Problem>,
    ) {
        let news: Vec<_> =
            problems.iter().filter(|problem| !self.told.contains(&key(problem))).cloned().collect();
        let published =
            async { self.publisher.publish(&cluster?, report.as_ref(), &problems, &news).await };
        if let Err(problem) = published.await {
            problem.add_if_new(&mut problems);
        }
        let unlogged: Vec<_> =
            problems.iter().filter(|problem| !self.told.contains(&key(problem))).cloned().collect();
        certshift_runtime::ProblemLog::default().log_new(&unlogged);
        self.told = problems.iter().map(key).collect();
        self.vitals.show(report.as_ref(), problems, self.publisher.last_renewal());
    }
}

/// A problem's message counts the time that is left, so two are compared without it.
fn key(problem: &Problem) -> (Code, String) {
    (problem.code, problem.source.clone())
}
