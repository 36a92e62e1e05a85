//! `node check`: lists the node's certificates, and finds what has broken the node or will break it.
//! Everything here is a function of an observation.

mod cas_in_memory;
mod chains;
mod coverage;
mod files;
mod hosts;
mod kubeconfigs;
mod live;
mod pem_files;
pub(crate) mod report;
mod rotation;
mod verifiers;

use std::time::Duration;

use certshift_core::Problem;

use self::report::CheckReport;
use crate::observe::observation::Observation;

/// `warn_before` replaces each certificate's own warning time.
pub fn check(observation: &Observation, warn_before: Option<Duration>) -> CheckReport {
    let mut report = files::check_files(observation, warn_before);
    if let Some(live) = &observation.live {
        live::check_components(observation, live, warn_before, &mut report);
        cas_in_memory::check(observation, live, &mut report);
    }
    report.not_checked.extend(coverage::not_checked(&observation.inventory));
    report.certificates.sort_by_key(|row| (row.listing.expires, row.name.as_str()));
    report.problems.sort_by_key(|problem| (problem.severity, problem.code));
    report
}

/// Returns the problems that no step of a renewal or a rollback looks at.
pub(crate) fn lasting_problems(observation: &Observation) -> Vec<Problem> {
    let mut report = files::check_files(observation, None);
    if let Some(live) = &observation.live {
        cas_in_memory::check(observation, live, &mut report);
    }
    report.problems
}
