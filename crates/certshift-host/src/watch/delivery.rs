//! Acting on a change until the program has it.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use certshift_core::{Certificate, Code, Problem};
use certshift_files::{Live, lock};
use certshift_runtime::Backoff;
use certshift_runtime::Endpoint;
use certshift_runtime::Metrics;
use certshift_runtime::ProblemLog;
use certshift_runtime::admin::AdminSource;
use certshift_runtime::probe::probe_for;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep};

use super::action::Action;
use super::files::WatchedFiles;

const AFTER_FAILURE: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
/// How long the program has to serve the new certificate before it is told again.
const PATIENCE: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(300));
const BETWEEN_PROBES: Backoff = Backoff::new(Duration::from_millis(25), Duration::from_secs(2));
const BETWEEN_ROUTINE_PROBES: Duration = Duration::from_secs(30);
const PROBE_TIME_LIMIT: Duration = Duration::from_secs(2);
const BETWEEN_LOOKS_AT_THE_FILES: Duration = Duration::from_millis(200);

pub(super) struct Delivery {
    verify: Option<Endpoint>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    started: bool,
    /// Whether the program has been told of the loaded files, and serves them if that is checked.
    delivered: bool,
    succeeded: u64,
    failed: u64,
    problem: Option<Problem>,
    log: ProblemLog,
}

impl Delivery {
    pub(super) fn new(verify: Option<Endpoint>) -> Arc<Self> {
        Arc::new(Self { verify, state: Mutex::default() })
    }

    pub(super) async fn follow(&self, live: &Live<WatchedFiles>, action: &Action) -> Infallible {
        let handle = live.handle();
        let mut generations = handle.generations();
        let name = handle.status().name();
        tracing::info!(
            "watching {}; a valid change brings {action}",
            certshift_core::text::printable(&name)
        );
        lock(&self.state).started = true;
        // The program is taken to have read the first files itself, unless the wire says otherwise.
        let mut told = 1;
        let (mut after_failure, mut patience) = (AFTER_FAILURE, PATIENCE);
        let mut is_stale = false;
        loop {
            generations.mark_unchanged();
            let current = live.current();
            let leaf = current.value.identity.as_ref().map(|identity| identity.leaf().clone());
            let is_owed = told != current.generation || is_stale;
            lock(&self.state).delivered &= !is_owed;

            let pause = if is_owed && !handle.matches_disk() {
                // The program would read what is on disk, which is not known to be good.
                BETWEEN_LOOKS_AT_THE_FILES
            } else if is_owed && !self.act(action).await {
                after_failure.pause()
            } else {
                (told, after_failure) = (current.generation, AFTER_FAILURE);
                let verdict = tokio::select! {
                    verdict = self.confirm(leaf, &name, patience.pause()) => verdict,
                    _ = generations.changed() => {
                        (is_stale, patience) = (false, PATIENCE);
                        continue;
                    }
                };
                // An endpoint that is down is not helped by being told again.
                is_stale = verdict.as_ref().is_err_and(|problem| problem.code == Code::Stale);
                let is_confirmed = verdict.is_ok();
                if !is_stale {
                    patience = PATIENCE;
                }
                self.report(verdict, is_owed);
                if is_confirmed { BETWEEN_ROUTINE_PROBES } else { Duration::ZERO }
            };
            if tokio::time::timeout(pause, generations.changed()).await.is_ok() {
                (after_failure, patience) = (AFTER_FAILURE, PATIENCE);
            }
        }
    }

    /// It is never abandoned halfway: a change meanwhile brings another.
    async fn act(&self, action: &Action) -> bool {
        let result = action.perform().await;
        let mut state = lock(&self.state);
        match result {
            Ok(()) => {
                tracing::info!("done: {action}");
                state.succeeded += 1;
                true
            }
            Err(cause) => {
                state.failed += 1;
                state.set_problem(Some(Problem::new(
                    Code::ActionFailed,
                    action,
                    cause,
                    "correct it; it is retried until it works",
                )));
                false
            }
        }
    }

    /// Probes until the endpoint serves `leaf`, for at most `patience`.
    async fn confirm(
        &self,
        leaf: Option<Certificate>,
        file: &str,
        patience: Duration,
    ) -> Result<(), Problem> {
        let (Some(endpoint), Some(leaf)) = (&self.verify, leaf) else { return Ok(()) };
        let (deadline, mut between) = (Instant::now() + patience, BETWEEN_PROBES);
        loop {
            let problem = match probe_for(endpoint, &leaf, PROBE_TIME_LIMIT).await {
                Ok(served) if served.leaf == leaf => return Ok(()),
                Ok(served) => certshift_runtime::probe::stale(endpoint, &served.leaf, file, &leaf)
                    .with_fix("check that the program reads this file, and reloads on this action; it is told again meanwhile"),
                Err(problem) => problem,
            };
            if Instant::now() >= deadline {
                return Err(problem);
            }
            sleep(between.pause().min(deadline.saturating_duration_since(Instant::now()))).await;
        }
    }

    fn report(&self, verdict: Result<(), Problem>, acted: bool) {
        let mut state = lock(&self.state);
        if let Some(endpoint) =
            self.verify.as_ref().filter(|_| verdict.is_ok() && (acted || state.problem.is_some()))
        {
            tracing::info!("verified: {endpoint} serves the new certificate");
        }
        state.delivered = verdict.is_ok();
        state.set_problem(verdict.err());
    }
}

impl State {
    fn set_problem(&mut self, problem: Option<Problem>) {
        self.log.log_new(problem.as_slice());
        self.problem = problem;
    }
}

impl AdminSource for Delivery {
    fn not_ready_reason(&self) -> Option<String> {
        (!lock(&self.state).started).then(|| "the files are not there yet".to_owned())
    }

    fn problems(&self) -> Vec<Problem> {
        lock(&self.state).problem.iter().cloned().collect()
    }

    fn status(&self, status: &mut Map<String, Value>) {
        let state = lock(&self.state);
        let verify = self.verify.as_ref().map(ToString::to_string);
        let own = json!({ "delivered": state.delivered, "verify": verify, "actions": state.succeeded, "failed_actions": state.failed });
        status.insert("watch".to_owned(), own);
    }

    fn metrics(&self, metrics: &mut Metrics) {
        let state = lock(&self.state);
        for (result, count) in [("success", state.succeeded), ("failure", state.failed)] {
            metrics.counter(
                "certshift_watch_actions",
                "Times that the program was told",
                &[("result", &result)],
                count,
            );
        }
        metrics.gauge(
            "certshift_watch_delivered",
            "1 when the program has the loaded files",
            &[],
            state.delivered,
        );
    }
}
