//! The loop of `run`: read the disk, probe the consumers, plan, write, and publish the status.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::gate::Phase;
use certshift_core::rotation::{self, Now, Plan, Soak, Step};
use certshift_core::{Problem, text};
use certshift_runtime::admin::AdminSource;
use certshift_runtime::{ProblemLog, record_file};
use jiff::Timestamp;
use tokio::sync::Notify;

use super::config::Config;
use super::consumers::Consumers;
use super::disk_state::DiskState;
use super::on_change::OnChangeCommands;
use super::report::{Pending, RunReport};
use super::state_dir::status_file;
use super::writer::Writer;
use crate::proxy::Proxy;

/// The longest time between two reads of the files and of the requests of `rotate`.
const MAX_RECONCILE_INTERVAL: Duration = Duration::from_secs(1);
const MIN_RECONCILE_INTERVAL: Duration = Duration::from_millis(10);
const IDLE_PROBE_INTERVAL: Duration = Duration::from_secs(30);
/// The most plans that one reconcile applies, which is enough for a rotation that skips every wait.
const MAX_PLANS: usize = 12;
/// A hold is logged only after this long, because a routine reload holds a rotation for a moment.
const HOLD_LOG_DELAY: Duration = Duration::from_secs(2);

pub(super) struct Reconciler {
    config: Config,
    writer: Writer,
    consumers: Consumers,
    commands: OnChangeCommands,
    command_finished: Arc<Notify>,
    /// The origin of the monotonic clock on which soaks run.
    started: Instant,
    soak: Option<Soak>,
    problem_log: ProblemLog,
    hold_log: HoldLog,
}

impl Reconciler {
    /// Writes the first files, so that the proxies have something to load.
    pub(super) fn start(config: Config, writer: Writer) -> Result<Self, Problem> {
        let command_finished = Arc::new(Notify::new());
        let mut reconciler = Self {
            consumers: Consumers::new(&config),
            commands: OnChangeCommands::new(&config, command_finished.clone()),
            command_finished,
            started: Instant::now(),
            soak: None,
            problem_log: ProblemLog::default(),
            hold_log: HoldLog::new(Vec::new()),
            config,
            writer,
        };
        reconciler.writer.ensure_state(&reconciler.config)?;
        if let Some(store) = reconciler.writer.store() {
            let ca = store.newest.certificate.subject().short();
            tracing::info!("{}: resuming with {ca}", store.phase);
        }

        let disk = reconciler.read_disk();
        let Converged { disk, failures, .. } = reconciler.converge(disk, Probes::Outdated);
        // If every folder has a valid leaf, `run` can serve now and retry a failed write later.
        let valid_leaves = disk.leaves().filter(|leaf| leaf.validity().contains(Timestamp::now()));
        let can_serve = valid_leaves.count() == disk.folders.len();
        match failures.into_iter().next() {
            Some(problem) if !can_serve => Err(problem),
            _ => Ok(reconciler),
        }
    }

    pub(super) fn admin_source(&self) -> Arc<dyn AdminSource> {
        self.writer.status.clone()
    }

    pub(super) fn add_proxy(&mut self, proxy: &Proxy) {
        self.consumers.add_proxy(proxy);
    }

    pub(super) async fn run(&mut self) -> Infallible {
        loop {
            self.writer.heartbeat.beat();
            let requeue_after = self.reconcile().await.max(MIN_RECONCILE_INTERVAL);
            let _ = tokio::time::timeout(requeue_after, self.command_finished.notified()).await;
        }
    }

    /// Returns how soon to reconcile again.
    async fn reconcile(&mut self) -> Duration {
        let mut problems = Vec::new();
        problems.extend(self.writer.ensure_state(&self.config).err());
        let disk = self.read_disk();
        problems.extend(self.commands.advance(&disk).err());
        let probes = self.probe_if_due(&disk).await;
        // Probing takes time, in which the files may have changed.
        let disk = if probes == Probes::Fresh { self.read_disk() } else { disk };

        let Converged { disk, plan, failures } = self.converge(disk, probes);
        let has_failed = !failures.is_empty();
        problems.extend(failures);
        problems.extend(self.commands.advance(&disk).err());
        for file in disk.request_files.iter().filter(|file| disk.has_fulfilled(&file.requests)) {
            // A request that cannot be removed is harmless, since it names nothing that is in use.
            let _ = std::fs::remove_file(&file.path);
        }
        self.publish(&disk, &plan, problems);

        if has_failed {
            MAX_RECONCILE_INTERVAL
        } else if !plan.steps.is_empty() {
            Duration::ZERO
        } else {
            let interval = self.probe_interval(&disk).min(MAX_RECONCILE_INTERVAL);
            plan.requeue_after.map_or(interval, |requeue_after| requeue_after.min(interval))
        }
    }

    /// Probes the consumers if the interval has passed, or if a phase is about to end.
    async fn probe_if_due(&mut self, disk: &DiskState) -> Probes {
        let interval = self.probe_interval(disk);
        let is_due = self.consumers.last_probe().is_none_or(|time| time.elapsed() >= interval);
        if is_due || self.plan(disk).rests_on_evidence() {
            self.writer.heartbeat.during(self.consumers.probe(disk)).await;
            Probes::Fresh
        } else {
            Probes::Outdated
        }
    }

    /// Probes are frequent during a CA rotation, and while any consumer lacks its newest leaf.
    fn probe_interval(&self, disk: &DiskState) -> Duration {
        let is_rotating = disk.store.as_ref().is_some_and(|store| store.phase != Phase::Steady);
        if is_rotating
            || !self.pending_consumers(disk).is_empty()
            || self.consumers.awaits_drop_of_retired_ca()
        {
            (self.config.policy.soak / 10).clamp(Duration::from_millis(100), Duration::from_secs(2))
        } else {
            IDLE_PROBE_INTERVAL
        }
    }

    /// Plans and applies until nothing is left to do or a write fails. A phase ends only on fresh
    /// evidence, so this also stops at a plan that needs new probes.
    fn converge(&mut self, mut disk: DiskState, mut probes: Probes) -> Converged {
        let mut failures = Vec::new();
        let mut plans_applied = 0;
        loop {
            let plan = self.plan(&disk);
            if !plan.rests_on_evidence() {
                self.soak = plan.soak.clone();
            }
            let must_probe_first = plan.rests_on_evidence() && probes == Probes::Outdated;
            if plan.steps.is_empty()
                || must_probe_first
                || !failures.is_empty()
                || plans_applied == MAX_PLANS
            {
                failures.extend(self.writer.repair_folders());
                return Converged { disk, plan, failures };
            }

            failures = self.writer.apply(&self.config, &disk, &plan);
            probes = Probes::Outdated;
            plans_applied += 1;
            let changes_state =
                matches!(plan.steps.as_slice(), [Step::Advance(_) | Step::NewAuthority { .. }]);
            if changes_state && !failures.is_empty() {
                return Converged { disk, plan, failures };
            }
            disk = self.read_disk();
        }
    }

    fn read_disk(&mut self) -> DiskState {
        self.writer.read_disk(&self.config)
    }

    fn plan(&self, disk: &DiskState) -> Plan {
        let mut consumers = self.consumers.observed(&self.config, disk);
        consumers.extend(self.commands.observed());
        let now = Now { wall: Timestamp::now(), monotonic: self.started.elapsed() };
        rotation::plan(&disk.observed(&self.config, consumers, self.soak.clone()), now)
    }

    /// The names of the consumers that do not have their newest leaf yet.
    fn pending_consumers(&self, disk: &DiskState) -> Vec<String> {
        let mut names = self.consumers.pending(&self.config, disk);
        names.extend(self.commands.pending(disk));
        names
    }

    /// Sends the outcome of a reconcile to the status file, the log and the admin endpoint.
    fn publish(&mut self, disk: &DiskState, plan: &Plan, mut problems: Vec<Problem>) {
        let Some(store) = &disk.store else { return self.problem_log.log_new(&problems) };
        let mut report = RunReport::new(&self.config, disk, store, plan, Timestamp::now());
        report.pending = Pending::Consumers(self.pending_consumers(disk));
        self.consumers.note_retired_cas(disk, &mut report.consumers);
        problems.extend(self.commands.problems());
        problems.extend(self.consumers.problems(&self.config, disk));
        for problem in problems {
            if !report.problems.contains(&problem) {
                report.problems.push(problem);
            }
        }

        let written = record_file::write(&status_file(&self.config.state_dir), &report);
        report.problems.extend(written.err());
        self.problem_log.log_new(&report.problems);
        self.hold_log.log_if_lasting(&report);
        self.writer.status.set_report(report);
    }
}

/// Whether the consumers have been probed since the last write.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Probes {
    Fresh,
    Outdated,
}

/// Where [`Reconciler::converge`] stopped.
struct Converged {
    disk: DiskState,
    /// The plan for `disk`, whose steps have not been carried out.
    plan: Plan,
    /// The writes that failed.
    failures: Vec<Problem>,
}

/// Logs what holds the rotation, once for each hold that lasts.
struct HoldLog {
    held_by: Vec<String>,
    since: Instant,
    is_logged: bool,
}

impl HoldLog {
    fn new(held_by: Vec<String>) -> Self {
        Self { held_by, since: Instant::now(), is_logged: false }
    }

    fn log_if_lasting(&mut self, report: &RunReport) {
        if self.held_by != report.held_by {
            *self = Self::new(report.held_by.clone());
        } else if !self.is_logged
            && !self.held_by.is_empty()
            && self.since.elapsed() > HOLD_LOG_DELAY
        {
            tracing::info!("{}: {}", report.phase, text::printable(&report.reason));
            self.is_logged = true;
        }
    }
}
