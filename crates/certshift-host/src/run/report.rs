//! The report on a `run`, which `status`, `rotate --wait` and the admin endpoint show.

use certshift_core::gate::{Evidence, Phase, Verdict};
use certshift_core::record::Record;
use certshift_core::rotation::{CaStore, Plan};
use certshift_core::{CertificateSummary, Code, Problem};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::certificate_folder::CERTIFICATE;
use super::config::Config;
use super::disk_state::DiskState;
use super::state_dir::state_file;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunReport {
    /// Whether a `run` holds the lock on the state folder.
    pub running: bool,
    pub phase: Phase,
    /// When the phase began.
    pub since: Timestamp,
    pub reason: String,
    /// The bundles, leaves and consumers that hold the CA rotation up.
    pub held_by: Vec<String>,
    pub pending: Pending,
    /// The CAs, oldest first.
    pub authorities: Vec<CertificateSummary>,
    pub certificates: Vec<CertificateSummary>,
    pub consumers: Vec<Verdict>,
    pub problems: Vec<Problem>,
}

impl RunReport {
    /// Reports on the files and the plan, for a `run` that is running and has nothing pending.
    pub(super) fn new(
        config: &Config,
        disk: &DiskState,
        store: &CaStore,
        plan: &Plan,
        now: Timestamp,
    ) -> Self {
        let mut problems = disk.problems.clone();
        let mut certificates = Vec::new();
        for (index, certificate) in config.certificates.iter().enumerate() {
            let Some(leaf) = disk.leaf(index) else { continue };
            let source = certificate.dir.join(CERTIFICATE).display().to_string();
            problems.extend(leaf.date_problem(&source, now));
            certificates.push(CertificateSummary::new(source, leaf));
        }
        let unverified_holders = plan.consumers.iter().filter(|verdict| {
            plan.held_by.contains(&verdict.name) && verdict.evidence == Evidence::Unverified
        });
        problems.extend(unverified_holders.map(unverified_problem));

        let ca_source = state_file(&config.state_dir).display().to_string();
        let authorities =
            store.all().map(|ca| CertificateSummary::new(&ca_source, &ca.certificate));
        Self {
            running: true,
            phase: store.phase,
            since: store.since,
            reason: plan.reason.clone(),
            held_by: plan.held_by.clone(),
            pending: Pending::Consumers(Vec::new()),
            authorities: authorities.collect(),
            certificates,
            consumers: plan.consumers.clone(),
            problems,
        }
    }
}

impl Record for RunReport {
    const VERSION: u32 = 1;
}

/// What has yet to catch up with the files on disk. In JSON it is a list of names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub enum Pending {
    /// The consumers that do not have their newest leaf yet.
    Consumers(Vec<String>),
    /// `run` has not reported on these files yet, so nothing is known of the consumers. Only
    /// `status` says this, so it is never stored.
    RunReport,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Consumers(names) if names.is_empty())
    }
}

impl From<Vec<String>> for Pending {
    fn from(names: Vec<String>) -> Self {
        Self::Consumers(names)
    }
}

impl From<Pending> for Vec<String> {
    fn from(pending: Pending) -> Self {
        match pending {
            Pending::Consumers(names) => names,
            Pending::RunReport => vec!["run".to_owned()],
        }
    }
}

fn unverified_problem(verdict: &Verdict) -> Problem {
    let message = format!("holds the rotation: it {}", verdict.detail);
    let fix = "give its certificate an on-change command, or set unverified = \"soak\"";
    Problem::new(Code::Unverified, &verdict.name, message, fix).warning()
}
