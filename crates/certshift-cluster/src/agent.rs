//! `certshift node agent`: renews a control-plane node when it is due, and when it is its turn.

mod bulletin;
mod peers;
mod turn;
mod vitals;
mod window;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use certshift_core::{Code, Problem, Severity, duration, text};
use certshift_node::{Conduct, Due, Node, Outcome, Report};
use certshift_ops::admin::Admin;
use certshift_ops::{Endpoint, Shutdown};
use jiff::Timestamp;

pub(crate) use self::bulletin::Bulletin;
use self::bulletin::Publisher;
pub use self::bulletin::{NodeReport, list};
pub(crate) use self::peers::CONTROL_PLANE;
use self::turn::Turn;
pub use self::turn::{resume, take_turn};
use self::vitals::Vitals;
use self::window::Window;
use crate::api::{Access, Cluster, Sighting};

/// How soon it looks again while another node has its turn, or is not yet healthy after it.
const SOON: Duration = Duration::from_secs(3);
const API_SERVER: &str = "kube-apiserver";

#[derive(Clone, Debug, clap::Args)]
#[group(id = "agent")]
pub struct Settings {
    /// Renew what has less than this left [default: 90d, or a third of its life if that is less]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    renew_before: Option<Duration>,

    /// Of the new certificates, which never outlive their CA
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "1y")]
    lifetime: Duration,

    /// Begin only in this time (UTC), unless an expiry is near: Sat,Sun@02:00-04:00, or 02:00-04:00
    #[arg(long, value_name = "[DAYS@]FROM-TO", value_parser = Window::parse)]
    window: Option<Window>,

    /// Only warn, and change nothing on the node
    #[arg(long)]
    report_only: bool,

    /// Restart the API server for its loopback certificate only with this many healthy peers
    #[arg(long, value_name = "COUNT", default_value = "2")]
    peers_for_api_restart: usize,

    /// How often to check [default: a thirtieth of --renew-before, 10m at most]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    interval: Option<Duration>,

    /// Time for each component to come back; the kubelet's back-off can take 5m
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "6m")]
    timeout: Duration,

    /// The name of this Node [default: the host's name]
    #[arg(long, value_name = "NAME", value_parser = crate::api::object_name)]
    node_name: Option<String>,

    #[command(flatten)]
    access: Access,
}

pub async fn run(settings: Settings, node: Node, admin: Option<&Endpoint>) -> Result<(), Problem> {
    if settings.lifetime < Duration::from_secs(10)
        || settings.renew_before.is_some_and(|it| it >= settings.lifetime)
    {
        let message =
            "must be at least 10s, and longer than --renew-before, or each check would renew";
        return Err(Problem::new(
            Code::InvalidConfig,
            "--lifetime",
            message,
            "lengthen it, or shorten --renew-before",
        ));
    }
    let shutdown = Shutdown::on_signals()?;
    let admin = Admin::bind(admin).await?;
    certshift_node::check(&node, None).await?;
    let vitals = Arc::new(Vitals::default());
    admin.serve(vec![vitals.clone()]);
    let name = settings.node_name.clone().unwrap_or_else(|| crate::host_name().to_lowercase());
    tracing::info!("looking after {name}, every {}", duration::format(settings.interval()));
    let mut agent = Agent {
        publisher: Publisher::new(&name),
        name,
        settings,
        node,
        vitals,
        told: BTreeSet::new(),
        last_wait: String::new(),
        sighting: Sighting::default(),
    };
    let work = async {
        loop {
            let pause = agent.round().await;
            tokio::time::sleep(pause).await;
        }
    };
    // Ending halfway is safe. The Lease is kept, so that no other node begins before the next agent
    // here has finished the work.
    tokio::select! { () = work => {}, () = shutdown.requested() => {} }
    Ok(())
}

impl Settings {
    fn lead_time(&self) -> Duration {
        self.renew_before.unwrap_or(duration::days(90).min(self.lifetime / 3))
    }

    fn interval(&self) -> Duration {
        self.interval
            .unwrap_or((self.lead_time() / 30).min(Duration::from_secs(600)))
            .max(Duration::from_secs(1))
    }
}

struct Agent {
    settings: Settings,
    node: Node,
    name: String,
    publisher: Publisher,
    vitals: Arc<Vitals>,
    told: BTreeSet<(Code, String)>,
    last_wait: String,
    sighting: Sighting,
}

/// What a renewal would do now.
struct Work {
    preview: Outcome,
    /// Until the first of what it would renew expires.
    left: Option<Duration>,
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
    /// Returns when to look again.
    async fn round(&mut self) -> Duration {
        // Anew each time, since a renewal may have replaced the kubeconfig.
        let cluster = self
            .settings
            .access
            .connect_on(&self.node)
            .await
            .map(|it| it.with_timeout(Duration::from_secs(10)));
        let mut pause = self.settings.interval();
        let (mut problems, mut planned) = (Vec::new(), Vec::new());
        match self.foresee().await {
            Err(problem) => problems.push(problem),
            Ok(work) => {
                problems.extend(
                    work.preview
                        .problems
                        .iter()
                        .filter(|it| it.severity == Severity::Error)
                        .cloned(),
                );
                match self.attempt(cluster.as_ref(), &work).await {
                    Step::Nothing => {}
                    Step::Waits(why, again) => {
                        if std::mem::replace(&mut self.last_wait, why) != self.last_wait {
                            tracing::info!("waiting, because {}", text::printable(&self.last_wait));
                        }
                        pause = pause.min(again);
                        planned.extend(
                            work.preview
                                .changed
                                .iter()
                                .filter(|_| !self.is_within(&work, 3))
                                .map(|it| it.certificate.source.clone()),
                        );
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
            }
        }
        let report = certshift_node::check(&self.node, self.settings.renew_before).await;
        let found = report
            .as_ref()
            .map_or_else(|problem| vec![problem.clone()], |report| report.problems.clone());
        // What is only waiting for its turn is no cause for alarm.
        for problem in found
            .into_iter()
            .filter(|it| it.code != Code::Expiring || !planned.contains(&it.source))
        {
            if problems
                .iter()
                .all(|known| (known.code, &known.source) != (problem.code, &problem.source))
            {
                problems.push(problem);
            }
        }
        self.tell(cluster, report.ok(), problems).await;
        pause
    }

    async fn foresee(&self) -> Result<Work, Problem> {
        let preview = self.renew(true, true).await?;
        let report = certshift_node::check(&self.node, None).await?;
        let is_due = |listed: &&certshift_node::Listed| match listed.renewed_by {
            "restart" => preview.restarted.iter().any(|name| name == API_SERVER),
            _ => preview.changed.iter().any(|changed| changed.name == listed.name),
        };
        let first =
            report.certificates.iter().filter(is_due).map(|listed| listed.entry.expires).min();
        Ok(Work { left: first.map(|end| duration::between(Timestamp::now(), end)), preview })
    }

    /// Whether something ends within this fraction of the time at which it was due.
    fn is_within(&self, work: &Work, fraction: u32) -> bool {
        work.left.is_some_and(|left| left < self.settings.lead_time() / fraction)
    }

    async fn attempt(&self, cluster: Result<&Cluster, &Problem>, work: &Work) -> Step {
        if self.settings.report_only {
            return Step::Nothing;
        }
        let is_idle = work.preview.changed.is_empty() && work.preview.restarted.is_empty();
        let in_turn = async { self.in_turn(cluster.map_err(Problem::clone)?, work, is_idle).await };
        match in_turn.await {
            Ok(step) => step,
            Err(_) if is_idle => Step::Nothing,
            // Half-done work may be the very reason that there is no API.
            Err(problem) if work.left.is_none() || self.is_within(work, 10) => {
                tracing::warn!("going ahead alone, because {}", problem.summary());
                self.renew(false, false).await.map_or_else(Step::Blocked, Step::Done)
            }
            Err(problem) => Step::Blocked(problem),
        }
    }

    /// Fails only if the API does.
    async fn in_turn(
        &self,
        cluster: &Cluster,
        work: &Work,
        is_idle: bool,
    ) -> Result<Step, Problem> {
        let mut turn = Turn::new(cluster, self.name.clone(), &self.sighting);
        let standing = turn.standing().await?;
        self.vitals.note_halt(standing.halt.is_some());
        // An agent that ended here while it had the turn has left work to finish, or to verify.
        let must_finish = standing.holder == self.name;
        if is_idle && !must_finish {
            return Ok(Step::Nothing);
        }
        let is_urgent = self.is_within(work, 3);
        let peers = peers::survey(cluster, &self.name).await?;
        if !is_urgent && !must_finish {
            let is_closed = self
                .settings
                .window
                .as_ref()
                .is_some_and(|window| !window.contains(Timestamp::now()));
            if let Some(halt) = standing.halt {
                return Ok(Step::Blocked(halt));
            } else if is_closed && work.left.is_some() {
                return Ok(Step::Waits(
                    "the maintenance window is closed".to_owned(),
                    Duration::from_secs(30),
                ));
            } else if standing.holder.is_empty()
                && let Some(problem) = peers.problem.clone()
            {
                return Ok(Step::Blocked(problem));
            }
        }
        let may_restart_api = |peers: &peers::Peers| {
            peers.problem.is_none() && peers.healthy >= self.settings.peers_for_api_restart
        };
        if work.preview.changed.is_empty()
            && work.preview.restarted == [API_SERVER]
            && !must_finish
            && !may_restart_api(&peers)
        {
            // The check says what a person has to do.
            return Ok(Step::Nothing);
        }
        if let Some(holder) = turn.try_take().await? {
            return Ok(Step::Waits(format!("{holder} has its turn"), SOON));
        }
        // The node that has just had its turn may have failed, or may not be back yet.
        let (halt, peers) =
            (turn.standing().await?.halt, peers::survey(cluster, &self.name).await?);
        if let Some(problem) = halt.or(peers.problem.clone()).filter(|_| !is_urgent && !must_finish)
        {
            turn.end().await;
            return Ok(Step::Waits(problem.summary(), SOON));
        }
        tracing::info!("its turn begins");
        let outcome = turn.keep_during(self.renew(false, may_restart_api(&peers))).await;
        let outcome = outcome
            .unwrap_or_else(|problem| Outcome { problems: vec![problem], ..Outcome::default() });
        // What was known to be wrong beforehand, such as an external CA, is no failure of this renewal.
        let is_new = |problem: &&Problem| {
            problem.severity == Severity::Error
                && !matches!(problem.code, Code::AlreadyRunning | Code::Expiring)
                && work
                    .preview
                    .problems
                    .iter()
                    .all(|known| (known.code, &known.source) != (problem.code, &problem.source))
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
        Ok(Step::Done(outcome))
    }

    async fn renew(&self, dry_run: bool, allow_api_restart: bool) -> Result<Outcome, Problem> {
        let say = |line: &str| {
            if !dry_run {
                tracing::info!("{}", text::printable(line));
            }
        };
        let conduct =
            Conduct { dry_run, allow_api_restart, timeout: self.settings.timeout, say: &say };
        let due = self.settings.renew_before.map_or(Due::ByDefault, Due::Within);
        certshift_node::renew(&self.node, due, self.settings.lifetime, conduct).await
    }

    /// A problem's message counts the time that is left, so what is new is told by code and source.
    async fn tell(
        &mut self,
        cluster: Result<Cluster, Problem>,
        report: Option<Report>,
        mut problems: Vec<Problem>,
    ) {
        let key = |problem: &Problem| (problem.code, problem.source.clone());
        let news: Vec<_> =
            problems.iter().filter(|problem| !self.told.contains(&key(problem))).cloned().collect();
        let published =
            async { self.publisher.publish(&cluster?, report.as_ref(), &problems, &news).await };
        if let Err(problem) = published.await {
            problem.add_if_new(&mut problems);
        }
        let unlogged: Vec<_> =
            problems.iter().filter(|problem| !self.told.contains(&key(problem))).cloned().collect();
        certshift_ops::ProblemLog::default().tell_new(&unlogged);
        self.told = problems.iter().map(key).collect();
        self.vitals.show(report.as_ref(), problems, self.publisher.last_renewal());
    }
}
