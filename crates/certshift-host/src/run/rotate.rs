//! `certshift rotate --config`: asking a `run` for new certificates, and waiting for them.

use std::time::Duration;

use certshift_core::gate::Phase;
use certshift_core::rotation::{Requests, RotateScope};
use certshift_core::{Certificate, Problem};
use certshift_runtime::FolderLock;

use super::config::Config;
use super::disk_state::DiskState;
use super::report::RunReport;
use super::request_files;
use super::status::{not_running, require_store, status};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A request to replace the certificates that are in use now.
pub struct RotateRequest {
    pub(super) to_replace: Requests,
    /// The phase of a CA rotation that was already under way, and that this request only follows.
    pub under_way: Option<Phase>,
    /// Whether `run` was running when the request was made.
    pub is_running: bool,
}

impl RotateRequest {
    pub fn new(config: &Config, scope: RotateScope) -> Result<Self, Problem> {
        let store = require_store(config)?;
        let disk = DiskState::read(config, Some(store.clone()));
        let is_under_way = scope == RotateScope::Authority && store.phase != Phase::Steady;
        let authorities: Vec<_> = store.all().map(|ca| ca.certificate.fingerprint()).collect();
        let leaves = disk.leaves().map(Certificate::fingerprint);
        Ok(Self {
            to_replace: scope.request(store.phase, &authorities, leaves),
            under_way: is_under_way.then_some(store.phase),
            is_running: FolderLock::is_held(&config.state_dir),
        })
    }

    /// Stores the request. `run` carries it out within a second, or when it next starts.
    pub fn submit(&self, config: &Config) -> Result<(), Problem> {
        if self.under_way.is_some() {
            Ok(())
        } else {
            request_files::submit(&config.state_dir, &self.to_replace)
        }
    }

    pub fn require_running(&self, config: &Config) -> Result<(), Problem> {
        if self.is_running {
            Ok(())
        } else {
            Err(not_running(config, "has no certshift run to wait for"))
        }
    }

    /// Waits until no certificate that the request names is stored or, as far as can be seen, in use.
    pub async fn wait(
        &self,
        config: &Config,
        mut on_report: impl FnMut(&RunReport),
    ) -> Result<RunReport, Problem> {
        loop {
            let report = status(config)?;
            if !report.running {
                return Err(not_running(
                    config,
                    "lost its certshift run; the rotation goes on when that starts again",
                ));
            }
            on_report(&report);
            if report.pending.is_empty() && !self.names_any_in(&report) {
                return Ok(report);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn names_any_in(&self, report: &RunReport) -> bool {
        let Requests { leaves, authorities, compromised } = &self.to_replace;
        let mut stored = report.certificates.iter().chain(&report.authorities);
        stored.any(|summary| {
            [leaves, authorities, compromised].iter().any(|ids| ids.contains(&summary.sha256))
        })
    }
}
