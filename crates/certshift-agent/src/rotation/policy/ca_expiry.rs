//! Finds when the cluster's CAs expire, and whether that is too soon.

use std::time::Duration;

use certshift_core::{Code, Problem, Severity, Validity, duration};
use certshift_node::{Rotation, Signer};
use jiff::Timestamp;
use serde::Serialize;

use super::member::Member;

const WARN_BEFORE: Duration = duration::days(30);
/// An abort, and the extension that has to follow it, take this long on a small cluster.
const TIME_TO_GO_BACK: Duration = Duration::from_secs(60 * 60);

/// The first expiry of a CA that signs, and the node that has it.
#[derive(Debug, Serialize)]
pub struct CaExpiry {
    pub name: Signer,
    pub expires: Timestamp,
    pub node: String,
    /// When the certificate from before the latest change expires, which old clients still hold.
    pub old_expires: Option<Timestamp>,
}

pub(crate) fn expiries<'a>(
    members: impl IntoIterator<Item = &'a Member> + Clone,
    rotation: Option<&Rotation>,
) -> Vec<CaExpiry> {
    let expiry_of = |name| {
        let dates = members.clone().into_iter().filter_map(|it| {
            Some((it.report.as_ref()?.facts.signers.get(&name)?.expires?, &it.name))
        });
        let (expires, node) = dates.min()?;
        let change = rotation.filter(|it| !it.is_aborting).and_then(|it| it.cas.get(&name));
        let old_expires = change.map(|it| it.old.validity().not_after).filter(|it| *it != expires);
        Some(CaExpiry { name, expires, node: node.clone(), old_expires })
    };
    Signer::CAS.into_iter().filter_map(expiry_of).collect()
}

/// Returns a problem for each CA that signs, and that expires soon.
pub(crate) fn expiring(
    cas: &[CaExpiry],
    rotation: Option<&Rotation>,
    now: Timestamp,
) -> Vec<Problem> {
    let problem_of = |CaExpiry { name, expires, node, .. }: &CaExpiry| {
        let source = format!("the {name} on {node}");
        let problem = expiry_problem(&source, *expires, WARN_BEFORE, now)?;
        let fix = match rotation {
            Some(it) if it.skipped.contains(node) => {
                "bring that node back so that it catches up, or delete its Node"
            }
            _ if problem.code == Code::Expired => "see \"An expired CA\" in the manual",
            Some(it) if it.is_active() => {
                "let the change end, and then run certshift cluster extend if it still expires soon"
            }
            _ => "certshift cluster extend",
        };
        Some(problem.with_fix(fix))
    };
    cas.iter().filter_map(problem_of).collect()
}

/// `finish` would give up the old CAs for these, which may have spent their life in `Waiting`.
pub(crate) fn expiring_successors(rotation: &Rotation, now: Timestamp) -> Vec<Problem> {
    let refusals = rotation.cas.iter().filter_map(|(signer, change)| {
        let expires = change.new.validity().not_after;
        let problem = expiry_problem(&format!("the new {signer}"), expires, WARN_BEFORE, now)?;
        Some(as_error(problem, "add --force, and then run certshift cluster extend"))
    });
    refusals.collect()
}

/// `abort` would go back to these, and so stop the cluster.
pub(crate) fn expiring_predecessors(rotation: &Rotation, now: Timestamp) -> Vec<Problem> {
    let refusals = rotation.cas.iter().filter_map(|(signer, change)| {
        let expires = change.old.validity().not_after;
        let problem = expiry_problem(&format!("the old {signer}"), expires, TIME_TO_GO_BACK, now)?;
        Some(as_error(problem, "it is too late to go back; go on to certshift cluster finish"))
    });
    refusals.collect()
}

fn expiry_problem(
    source: &str,
    expires: Timestamp,
    window: Duration,
    now: Timestamp,
) -> Option<Problem> {
    let fault = Validity { not_before: Timestamp::MIN, not_after: expires }.fault(window, now)?;
    Some(fault.problem(source, "has a certificate that", now))
}

fn as_error(problem: Problem, fix: &str) -> Problem {
    Problem { severity: Severity::Error, ..problem.with_fix(fix) }
}
