//! Asking a `run` from outside: `status`, `rotate` and their dry runs.

use std::time::Duration;

use certshift_core::gate::Phase;
use certshift_core::rotation::CaStore;
use certshift_core::rotation::RotateScope;
use certshift_core::rotation::{self, Now, Plan, Requests, Step};
use certshift_core::{Code, Problem, text};
use certshift_runtime::FolderLock;
use certshift_runtime::record_file;
use jiff::Timestamp;

use super::config::Certificate;
use super::disk_state::Site;
use super::report::{self, Report};
use super::state_file;
use super::{Config, request_files};

const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

/// What `run` last reported; or, if it is not running, what the files say.
pub fn status(config: &Config) -> Result<Report, Problem> {
    let is_running = FolderLock::is_held(&config.state_dir);
    let (site, store) = read_started(config)?;
    if let (true, Ok(Some(mut report))) =
        (is_running, record_file::read::<Report>(&report::path(&config.state_dir)))
    {
        // On a full disk the report falls behind, and the files are then the better witness.
        if report.phase == store.phase
            && report
                .certificates
                .iter()
                .map(|record| record.sha256)
                .eq(site.leaves().map(|leaf| leaf.fingerprint()))
        {
            // So it does when `run` hangs.
            let now = Report::new(config, &site, &store, &Plan::default(), Timestamp::now());
            now.problems.into_iter().for_each(|problem| problem.add_if_new(&mut report.problems));
            report.problems.extend(edited_since_the_start(config, &site));
            return Ok(report);
        }
    }
    let mut report = Report::new(config, &site, &store, &plan(config, &site), Timestamp::now());
    report.running = is_running;
    if is_running {
        report.reason = "run has not reported on this yet".to_owned();
        report.pending.push("run".to_owned());
    } else {
        report.reason = "nothing is renewed or verified".to_owned();
        report.problems.push(not_running(config, "has no certshift run, so nothing is renewed"));
    }
    Ok(report)
}

/// The steps that `run` would take now, in words. Consumers are not asked.
pub fn preview(config: &Config, rotation: Option<&Rotation>) -> Result<Vec<String>, Problem> {
    let mut site = Site::read(config, state_file::load(&config.state_dir)?);
    if let Some(problem) = site.problems.first() {
        return Err(problem.clone());
    }
    site.requests
        .extend(rotation.map(|rotation| (config.state_dir.clone(), rotation.request.clone())));
    let plan = plan(config, &site);
    let name =
        |index: &usize| config.certificates.get(*index).map_or("", |certificate| &certificate.name);
    let steps = plan.steps.iter().map(|step| match step {
        Step::NewAuthority { phase: Phase::Steady, .. } => {
            format!("make a CA, because {}; then issue every leaf", plan.reason)
        }
        Step::NewAuthority { phase, .. } => {
            format!("make a CA and enter {phase}, because {}", plan.reason)
        }
        Step::Advance(state) => format!("enter {}, because {}", state.phase, plan.reason),
        Step::Publish { bundle } => format!("write the trusted CAs to {}", name(bundle)),
        Step::Issue { leaf, reason, .. } => {
            format!("issue a leaf for {}, because {reason}", name(leaf))
        }
    });
    Ok(steps.collect())
}

/// A request to replace what is in use now.
pub struct Rotation {
    request: Requests,
    /// The phase of a CA rotation that was already under way, and that this one only follows.
    pub under_way: Option<Phase>,
    pub is_running: bool,
}

impl Rotation {
    pub fn of(config: &Config, scope: RotateScope) -> Result<Self, Problem> {
        let (site, store) = read_started(config)?;
        let under_way = Some(store.phase)
            .filter(|phase| scope == RotateScope::Authority && *phase != Phase::Steady);
        let authorities: Vec<_> = store.all().map(|ca| ca.certificate.fingerprint()).collect();
        let leaves = site.leaves().map(|leaf| leaf.fingerprint());
        let request = scope.request(store.phase, &authorities, leaves);
        Ok(Self { request, under_way, is_running: FolderLock::is_held(&config.state_dir) })
    }

    /// `run` carries it out within a second, or when it next starts.
    pub fn submit(&self, config: &Config) -> Result<(), Problem> {
        if self.under_way.is_some() {
            Ok(())
        } else {
            request_files::submit(&config.state_dir, &self.request)
        }
    }

    pub fn require_running(&self, config: &Config) -> Result<(), Problem> {
        if self.is_running {
            Ok(())
        } else {
            Err(not_running(config, "has no certshift run to wait for"))
        }
    }

    /// Returns when nothing that was named is stored or, as far as can be seen, in use.
    pub async fn wait(
        &self,
        config: &Config,
        mut progress: impl FnMut(&Report),
    ) -> Result<(), Problem> {
        let named = [&self.request.leaves, &self.request.authorities, &self.request.compromised];
        loop {
            let report = status(config)?;
            if !report.running {
                return Err(not_running(
                    config,
                    "lost its certshift run; the rotation goes on when that starts again",
                ));
            }
            progress(&report);
            let mut stored = report.certificates.iter().chain(&report.authorities);
            if report.pending.is_empty()
                && !stored.any(|record| named.iter().any(|ids| ids.contains(&record.sha256)))
            {
                return Ok(());
            }
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
    }
}

/// `run` reads its configuration once, and would have reissued a leaf that did not match it.
fn edited_since_the_start(config: &Config, site: &Site) -> Option<Problem> {
    let is_unheeded = |(index, wanted): &(usize, &Certificate)| {
        site.leaf(*index).is_none_or(|leaf| !wanted.spec.describes(leaf))
    };
    let is_settled = site.problems.is_empty()
        && site.store.as_ref().is_some_and(|store| store.phase == Phase::Steady);
    let (_, wanted) =
        config.certificates.iter().enumerate().find(is_unheeded).filter(|_| is_settled)?;
    let message = format!("asks for another certificate in {} than run has issued", wanted.name);
    Some(
        Problem::new(
            Code::Stale,
            config.path.display(),
            message,
            "restart certshift run, which reads this file only then",
        )
        .warning(),
    )
}

fn read_started(config: &Config) -> Result<(Site, CaStore), Problem> {
    let store =
        state_file::load(&config.state_dir)?.ok_or_else(|| not_running(config, "has no CA yet"))?;
    Ok((Site::read(config, Some(store.clone())), store))
}

fn plan(config: &Config, site: &Site) -> Plan {
    rotation::plan(
        &site.observed(config, Vec::new(), None),
        Now { wall: Timestamp::now(), monotonic: Duration::ZERO },
    )
}

fn not_running(config: &Config, message: &str) -> Problem {
    let path = config.path.display().to_string();
    Problem::new(
        Code::NotRunning,
        &path,
        message,
        format!("start it: certshift run {}", text::shell_word(&path)),
    )
}
