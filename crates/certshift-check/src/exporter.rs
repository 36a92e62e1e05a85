//! `check --admin`: the check, repeated at an interval and served as metrics.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use certshift_core::{Problem, text};
use certshift_files::lock;
use certshift_runtime::admin::{AdminServer, AdminSource};
use certshift_runtime::{Endpoint, Heartbeat, Metrics, ProblemLog, Shutdown};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::check::check;
use crate::inventory::Inventory;
use crate::metrics::add_metrics;
use crate::options::CheckOptions;
use crate::progress::ScanProgress;
use crate::report::CheckReport;

/// A check has stalled after this long, or after five times as long as the last one took.
const MIN_CHECK_ALLOWANCE: Duration = Duration::from_secs(600);

/// Repeats the check every `interval` and serves the result on `address`, until SIGTERM or SIGINT.
pub async fn export(
    options: &CheckOptions,
    address: &Endpoint,
    interval: Duration,
    scan_cluster: impl AsyncFn() -> Inventory,
) -> Result<(), Problem> {
    let shutdown = Shutdown::on_signals()?;
    let admin = AdminServer::bind(Some(address)).await?;
    let check_now = async || check(options, scan_cluster().await, &ScanProgress::default()).await;
    let mut began = Instant::now();
    let first = check_now().await?;
    tracing::info!("found {}", text::count(first.certificates.len(), "certificate"));
    let latest =
        Arc::new(LatestCheck { options: options.clone(), report: Mutex::new(Arc::new(first)) });
    admin.serve(vec![latest.clone()]);

    let mut log = ProblemLog::default();
    let heartbeat = Heartbeat::start("the check");
    loop {
        heartbeat.beat_before(interval + (began.elapsed() * 5).max(MIN_CHECK_ALLOWANCE));
        log.log_new(&latest.report().problems);
        tokio::select! {
            () = shutdown.requested() => return Ok(()),
            () = tokio::time::sleep(interval) => {}
        }
        began = Instant::now();
        let report = match check_now().await {
            Ok(report) => report,
            Err(problem) => {
                // Keep serving the last result, and add why it could not be refreshed.
                let mut last = CheckReport::clone(&latest.report());
                last.problems.push(problem);
                last.finish();
                last
            }
        };
        *lock(&latest.report) = Arc::new(report);
    }
}

struct LatestCheck {
    options: CheckOptions,
    report: Mutex<Arc<CheckReport>>,
}

impl LatestCheck {
    fn report(&self) -> Arc<CheckReport> {
        lock(&self.report).clone()
    }
}

impl AdminSource for LatestCheck {
    fn problems(&self) -> Vec<Problem> {
        self.report().problems.clone()
    }

    fn status(&self, status: &mut Map<String, Value>) {
        if let Value::Object(fields) = json!(*self.report()) {
            status.extend(fields);
        }
    }

    fn metrics(&self, metrics: &mut Metrics) {
        add_metrics(metrics, &self.report(), &self.options, Timestamp::now());
    }
}
