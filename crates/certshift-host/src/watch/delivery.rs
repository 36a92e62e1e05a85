//! Acting on each change until the program has loaded it.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use certshift_core::{Code, Problem, text};
use certshift_files::{Live, lock};
use certshift_runtime::admin::AdminSource;
use certshift_runtime::probe::{ExpectedChain, Probe, ProbeTarget};
use certshift_runtime::{Backoff, Metrics, ProblemLog};
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep};

use super::action::ReloadAction;
use super::files::ProgramFiles;

const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
/// How long the program has to serve the new certificate before the action is repeated.
const VERIFY_TIMEOUT: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(300));
const PROBE_BACKOFF: Backoff = Backoff::new(Duration::from_millis(25), Duration::from_secs(2));
const IDLE_PROBE_INTERVAL: Duration = Duration::from_secs(30);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// How soon to check again while the files on disk differ from the validated ones.
const DISK_RECHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Delivers each valid change to the program, and shows the outcome on the admin endpoint.
pub(super) struct Delivery {
    verify: Option<ProbeTarget>,
    state: Mutex<DeliveryState>,
}

#[derive(Default)]
struct DeliveryState {
    started: bool,
    /// Whether the action has succeeded for the loaded files and, with `--verify`, the program
    /// serves them.
    delivered: bool,
    succeeded: u64,
    failed: u64,
    problem: Option<Problem>,
    log: ProblemLog,
}

impl Delivery {
    pub(super) fn new(verify: Option<ProbeTarget>) -> Arc<Self> {
        Arc::new(Self { verify, state: Mutex::default() })
    }

    /// Performs `action` after each change of `live`, and repeats it until the program has the files.
    pub(super) async fn run(&self, live: &Live<ProgramFiles>, action: &ReloadAction) -> Infallible {
        let files = live.handle();
        let mut generations = files.generations();
        let name = files.status().name();
        tracing::info!("watching {}; a valid change brings {action}", text::printable(&name));
        lock(&self.state).started = true;

        // Assume that the program has read the first files itself, unless a probe shows otherwise.
        let mut acted_on_generation = 1;
        let mut serves_stale = false;
        let mut retry_backoff = RETRY_BACKOFF;
        let mut verify_timeout = VERIFY_TIMEOUT;
        loop {
            generations.mark_unchanged();
            let current = live.current();
            let chain = current.value.identity.as_ref().map(ExpectedChain::from);
            let must_act = acted_on_generation != current.generation || serves_stale;
            if must_act {
                lock(&self.state).delivered = false;
            }

            let pause = if must_act && !files.matches_disk() {
                // The program would read what is on disk, which has not been validated.
                DISK_RECHECK_INTERVAL
            } else if must_act && !self.perform(action).await {
                retry_backoff.pause()
            } else {
                acted_on_generation = current.generation;
                retry_backoff = RETRY_BACKOFF;
                let result = tokio::select! {
                    result = self.verify(chain, &name, verify_timeout.pause_without_jitter()) => result,
                    _ = generations.changed() => {
                        serves_stale = false;
                        verify_timeout = VERIFY_TIMEOUT;
                        continue;
                    }
                };
                // Repeating the action helps a stale endpoint, but not one that is down.
                serves_stale = result.as_ref().is_err_and(|problem| problem.code == Code::Stale);
                if !serves_stale {
                    verify_timeout = VERIFY_TIMEOUT;
                }
                let pause = if result.is_ok() { IDLE_PROBE_INTERVAL } else { Duration::ZERO };
                self.record_verification(result, must_act);
                pause
            };

            let has_changed = tokio::time::timeout(pause, generations.changed()).await.is_ok();
            if has_changed {
                retry_backoff = RETRY_BACKOFF;
                verify_timeout = VERIFY_TIMEOUT;
            }
        }
    }

    /// Performs the action and returns whether it succeeded. An action is never cancelled halfway:
    /// a change in the meantime causes another one afterwards.
    async fn perform(&self, action: &ReloadAction) -> bool {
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

    /// Probes the `--verify` endpoint until it serves `chain`, for at most `timeout`. With no such
    /// endpoint, this succeeds at once.
    async fn verify(
        &self,
        chain: Option<ExpectedChain>,
        file: &str,
        timeout: Duration,
    ) -> Result<(), Problem> {
        let (Some(target), Some(chain)) = (&self.verify, chain) else { return Ok(()) };
        let probe = Probe { target, server_name: None, timeout: PROBE_TIMEOUT };
        let deadline = Instant::now() + timeout;
        let mut backoff = PROBE_BACKOFF;
        loop {
            let problem = match probe.compare(&chain).await {
                Ok(None) => return Ok(()),
                Ok(Some(mismatch)) => mismatch
                    .problem(file)
                    .with_fix("check that the program reads this file, and reloads on this action; it is told again meanwhile"),
                Err(problem) => problem,
            };
            if Instant::now() >= deadline {
                return Err(problem);
            }
            sleep(backoff.pause().min(deadline.saturating_duration_since(Instant::now()))).await;
        }
    }

    fn record_verification(&self, result: Result<(), Problem>, has_acted: bool) {
        let mut state = lock(&self.state);
        // A routine probe that confirms what was already known is not logged.
        let is_news = has_acted || state.problem.is_some();
        if let Some(endpoint) = &self.verify
            && result.is_ok()
            && is_news
        {
            tracing::info!("verified: {endpoint} serves the new certificate");
        }
        state.delivered = result.is_ok();
        state.set_problem(result.err());
    }
}

impl DeliveryState {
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
        let fields = json!({
            "delivered": state.delivered,
            "verify": verify,
            "actions": state.succeeded,
            "failed_actions": state.failed,
        });
        status.insert("watch".to_owned(), fields);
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
