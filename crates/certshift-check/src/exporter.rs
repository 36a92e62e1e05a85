//! `check --admin`: the same check, repeated and served as metrics.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use certshift_core::{Problem, text};
use certshift_files::lock;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{Findings, Progress, Report, Request, check};
use certshift_runtime::Endpoint;
use certshift_runtime::Metrics;
use certshift_runtime::ProblemLog;
use certshift_runtime::Shutdown;
use certshift_runtime::admin::{AdminServer, AdminSource};

pub async fn export(
    request: &Request,
    address: &Endpoint,
    interval: Duration,
    elsewhere: impl AsyncFn() -> Findings,
) -> Result<(), Problem> {
    let shutdown = Shutdown::on_signals()?;
    let admin = AdminServer::bind(Some(address)).await?;
    let first = check(request, elsewhere().await, &Progress::default()).await?;
    tracing::info!("found {}", text::count(first.certificates.len(), "certificate"));
    let latest = Arc::new(Latest { request: request.clone(), report: Mutex::new(Arc::new(first)) });
    admin.serve(vec![latest.clone()]);

    let mut log = ProblemLog::default();
    loop {
        log.log_new(&latest.report().problems);
        tokio::select! {
            () = shutdown.requested() => return Ok(()),
            () = tokio::time::sleep(interval) => {}
        }
        let report = check(request, elsewhere().await, &Progress::default()).await.unwrap_or_else(
            |problem| {
                let mut last = Report::clone(&latest.report());
                last.problems.push(problem);
                last.sort();
                last
            },
        );
        *lock(&latest.report) = Arc::new(report);
    }
}

struct Latest {
    request: Request,
    report: Mutex<Arc<Report>>,
}

impl Latest {
    fn report(&self) -> Arc<Report> {
        lock(&self.report).clone()
    }
}

impl AdminSource for Latest {
    fn problems(&self) -> Vec<Problem> {
        self.report().problems.clone()
    }

    fn status(&self, status: &mut Map<String, Value>) {
        if let Value::Object(fields) = json!(*self.report()) {
            status.extend(fields);
        }
    }

    fn metrics(&self, metrics: &mut Metrics) {
        self.report().metrics(&self.request, metrics, Timestamp::now());
    }
}
