//! What the steps of a run on a live node share: the node, the report, and a way to wait.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::options::ApplyOptions;
use super::report::ChangeReport;
use crate::observe::components::LocalComponents;
use crate::observe::inventory::Inventory;
use crate::plan::progress::Progress;
use crate::root::NodeRoot;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A wait that takes longer than this gets a progress line.
const SILENT_WAIT: Duration = Duration::from_secs(3);

pub(super) struct LiveRun<'a> {
    pub(super) root: &'a NodeRoot,
    /// The node's files, as read after the writes.
    pub(super) inventory: &'a Inventory,
    pub(super) options: ApplyOptions<'a>,
    pub(super) report: &'a mut ChangeReport,
    pub(super) progress: Progress,
    /// When the files had all been written.
    pub(super) began: Timestamp,
}

impl<'a> LiveRun<'a> {
    pub(super) fn components(&self) -> LocalComponents<'a> {
        LocalComponents::new(self.inventory)
    }

    /// How long to wait for a component that this run has not stopped.
    pub(super) fn startup_timeout(&self) -> Duration {
        self.progress.startup_timeout(self.options.timeout)
    }

    /// Polls like [`poll`], but never for longer than the run's own timeout, and tells the user
    /// `what` it waits for.
    pub(super) async fn wait_for<T, E>(
        &self,
        what: &str,
        timeout: Duration,
        mut attempt: impl AsyncFnMut() -> Result<T, E>,
    ) -> Result<T, E> {
        let timeout = timeout.min(self.options.timeout);
        match poll(timeout.min(SILENT_WAIT), &mut attempt).await {
            Err(_) if timeout > SILENT_WAIT => {
                self.options.report_progress(&format!("waiting for {what}"));
                poll(timeout - SILENT_WAIT, attempt).await
            }
            result => result,
        }
    }

    pub(super) fn record_verified(&mut self, what: String) {
        self.options.report_progress(&format!("verified: {what}"));
        self.report.verified.push(what);
    }
}

/// Repeats `attempt` until it succeeds or `timeout` has passed, and returns the last result.
pub(super) async fn poll<T, E>(
    timeout: Duration,
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> Result<T, E> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Err(_) if start.elapsed() < timeout => sleep(POLL_INTERVAL).await,
            result => return result,
        }
    }
}
