//! Whether a webhook with `failurePolicy: Ignore` could have `Fail`.

use certshift_core::{Code, Severity};
use serde::Serialize;

use crate::report::{Diagnosis, Fault, State};
use crate::webhook::Patient;

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub fail_is: Safety,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Safety {
    Safe,
    NotSafe,
    Unknown,
}

pub(crate) fn of(
    patient: &Patient,
    diagnosis: &Diagnosis,
    deadlock: Option<&Fault>,
    endpoints: usize,
) -> Verdict {
    let verdict = |fail_is, reason| Verdict { fail_is, reason };
    let mut problems = diagnosis.findings.iter().map(|finding| &finding.problem);
    if let Some(problem) =
        problems.clone().find(|it| it.severity == Severity::Error || it.code == Code::Expiring)
    {
        return verdict(Safety::NotSafe, format!("it {}", problem.message));
    }
    if let Some(Fault { message, fix, .. }) = deadlock {
        if patient.has_conditions() {
            return verdict(
                Safety::Unknown,
                format!(
                    "unless its matchConditions, which were not evaluated, say otherwise, it {message}"
                ),
            );
        }
        return verdict(Safety::NotSafe, format!("it {message}. First: {fix}"));
    }
    if let Some(problem) = problems.next() {
        return verdict(Safety::Unknown, format!("it {}", problem.message));
    }
    // A real call reaches one endpoint, so each of several needs its own proof.
    let has_passed = |hop: &&str| diagnosis.states_of(hop).all(|state| state == State::Passed);
    let needed: &[&str] = match endpoints {
        _ if !has_passed(&"real-call") => &["real-call"],
        1 if has_passed(&"endpoints") => &[],
        _ => &["endpoints", "connection", "tls"],
    };
    let unchecked =
        diagnosis.hops.iter().find(|hop| needed.contains(&hop.hop) && hop.state != State::Passed);
    match unchecked {
        Some(hop) => {
            verdict(Safety::Unknown, format!("{} was not checked: {}", hop.hop, hop.detail))
        }
        None if endpoints == 1 => verdict(
            Safety::Safe,
            "a real call passed; but with one replica, requests fail whenever it restarts"
                .to_owned(),
        ),
        None => verdict(
            Safety::Safe,
            format!("a real call passed, and all {endpoints} endpoints are reached and trusted"),
        ),
    }
}
