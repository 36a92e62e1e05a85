//! The loop: observe, plan, act, report.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::gate::Phase;
use certshift_core::rotation::{self, Now, Plan, Soak, Step};
use certshift_core::{Problem, text};
use certshift_files::lock;
use certshift_runtime::ProblemLog;
use certshift_runtime::admin::AdminSource;
use certshift_runtime::record_file;
use jiff::Timestamp;
use tokio::sync::Notify;

use super::Config;
use super::consumers::Consumers;
use super::disk_state::Site;
use super::on_change::Commands;
use super::report::{self, Report};
use super::writer::Writer;
use crate::proxy::Proxy;

/// The longest between two looks at the files and at `rotate`'s requests.
const TICK: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const BETWEEN_ROUTINE_PROBES: Duration = Duration::from_secs(30);
/// Enough for a whole rotation that skips every wait.
const MAX_ROUNDS: usize = 12;
/// A routine reload holds a rotation for a moment, which is not worth a line in the log.
const HELD_BEFORE_TELLING: Duration = Duration::from_secs(2);

pub(super) struct Driver {
    config: Config,
    writer: Writer,
    consumers: Consumers,
    commands: Commands,
    command_finished: Arc<Notify>,
    started: Instant,
    soak: Option<Soak>,
    problems: ProblemLog,
    /// What holds the rotation, since when, and whether that has been logged.
    held: (Vec<String>, Instant, bool),
}

impl Driver {
    /// Writes the first files, so that the proxies have something to load.
    pub(super) fn start(config: Config, writer: Writer) -> Result<Self, Problem> {
        let command_finished = Arc::new(Notify::new());
        let mut driver = Self {
            consumers: Consumers::new(&config),
            commands: Commands::new(&config, command_finished.clone()),
            command_finished,
            started: Instant::now(),
            soak: None,
            problems: ProblemLog::default(),
            held: (Vec::new(), Instant::now(), false),
            config,
            writer,
        };
        driver.writer.secure_state(&driver.config)?;
        if let Some(store) = &driver.writer.store {
            tracing::info!(
                "{}: resuming with {}",
                store.phase,
                store.newest.certificate.subject().short()
            );
        }
        let (site, _, failures) = driver.converge(false);
        // With good files in place it can serve, and retry the writing.
        let is_usable =
            site.leaves().filter(|leaf| leaf.validity().contains(Timestamp::now())).count()
                == site.held.len();
        match failures.into_iter().next() {
            Some(problem) if !is_usable => Err(problem),
            _ => Ok(driver),
        }
    }

    pub(super) fn part(&self) -> Arc<dyn AdminSource> {
        self.writer.published.clone()
    }

    pub(super) fn add_proxy(&mut self, proxy: &Proxy) {
        self.consumers.add_proxy(proxy);
    }

    pub(super) async fn run(&mut self) -> Infallible {
        loop {
            let pause = self.pass().await;
            let _ =
                tokio::time::timeout(pause.max(SHORTEST_PAUSE), self.command_finished.notified())
                    .await;
        }
    }

    /// Returns how long to pause.
    async fn pass(&mut self) -> Duration {
        let mut problems: Vec<_> =
            self.writer.secure_state(&self.config).err().into_iter().collect();
        let site = self.read();
        problems.extend(self.commands.advance(&site).err());

        let brisk = (self.config.policy.soak / 10)
            .clamp(Duration::from_millis(100), Duration::from_secs(2));
        let interval = if self.is_busy(&site) { brisk } else { BETWEEN_ROUTINE_PROBES };
        let is_due = self.consumers.probed.is_none_or(|probed| probed.elapsed() >= interval);
        let probes = is_due || self.plan(&site).rests_on_evidence();
        if probes {
            self.consumers.probe(&site).await;
        }

        let (site, plan, failures) = self.converge(probes);
        let has_failed = !failures.is_empty();
        problems.extend(failures);
        problems.extend(self.commands.advance(&site).err());
        for (path, _) in site.requests.iter().filter(|(_, request)| site.has_met(request)) {
            // One that stays names nothing that is in use, so it does no harm.
            let _ = std::fs::remove_file(path);
        }
        self.publish(&site, &plan, problems);

        match plan.requeue_after {
            _ if has_failed => TICK,
            _ if !plan.steps.is_empty() => Duration::ZERO,
            soonest => soonest.unwrap_or(TICK).min(if self.is_busy(&site) {
                brisk.min(TICK)
            } else {
                TICK
            }),
        }
    }

    /// Acts until nothing is left to do or something fails. A phase ends only on fresh evidence.
    fn converge(&mut self, mut is_fresh: bool) -> (Site, Plan, Vec<Problem>) {
        let mut failures = Vec::new();
        let mut rounds = 0;
        loop {
            let site = self.read();
            let plan = self.plan(&site);
            let must_probe_first = plan.rests_on_evidence() && !is_fresh;
            if !plan.rests_on_evidence() {
                self.soak = plan.soak.clone();
            }
            if plan.steps.is_empty()
                || must_probe_first
                || !failures.is_empty()
                || rounds == MAX_ROUNDS
            {
                failures.extend(self.writer.tidy());
                return (site, plan, failures);
            }
            failures = self.writer.apply(&self.config, &site, &plan);
            (is_fresh, rounds) = (false, rounds + 1);
            if !failures.is_empty()
                && matches!(plan.steps.as_slice(), [Step::Advance(_) | Step::NewAuthority { .. }])
            {
                return (site, plan, failures);
            }
        }
    }

    fn read(&self) -> Site {
        Site::read(&self.config, self.writer.store.clone())
    }

    fn plan(&self, site: &Site) -> Plan {
        let mut consumers = self.consumers.evidence(&self.config, site);
        consumers.extend(self.commands.consumers());
        let now = Now { wall: Timestamp::now(), monotonic: self.started.elapsed() };
        rotation::plan(&site.observed(&self.config, consumers, self.soak.clone()), now)
    }

    fn pending(&self, site: &Site) -> Vec<String> {
        self.consumers
            .pending(&self.config, site)
            .into_iter()
            .chain(self.commands.pending(site))
            .collect()
    }

    fn is_busy(&self, site: &Site) -> bool {
        site.store.as_ref().is_some_and(|store| store.phase != Phase::Steady)
            || !self.pending(site).is_empty()
    }

    fn publish(&mut self, site: &Site, plan: &Plan, problems: Vec<Problem>) {
        let Some(store) = &site.store else { return self.problems.log_new(&problems) };
        let mut report = Report::new(&self.config, site, store, plan, Timestamp::now());
        report.pending = self.pending(site);
        for problem in problems
            .into_iter()
            .chain(self.commands.problems())
            .chain(self.consumers.problems(&self.config, site))
        {
            if !report.problems.contains(&problem) {
                report.problems.push(problem);
            }
        }
        report
            .problems
            .extend(record_file::write(&report::path(&self.config.state_dir), &report).err());
        self.problems.log_new(&report.problems);

        if self.held.0 != report.held_by {
            self.held = (report.held_by.clone(), Instant::now(), report.held_by.is_empty());
        } else if !self.held.2
            && !report.held_by.is_empty()
            && self.held.1.elapsed() > HELD_BEFORE_TELLING
        {
            tracing::info!("{}: {}", report.phase, text::printable(&report.reason));
            self.held.2 = true;
        }
        *lock(&self.writer.published.report) = Some(report);
    }
}
