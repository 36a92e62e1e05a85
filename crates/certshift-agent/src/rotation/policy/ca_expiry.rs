//! Finds when the cluster's CAs expire, and whether that is too soon.

use std::time::Duration;

use certshift_core::{Problem, Severity, Validity, duration};
use certshift_node::{Rotation, Signer};
use jiff::Timestamp;
use serde::Serialize;

use super::member::Member;

const WARN_BEFORE: Duration = duration::days(30);

#[derive(Debug, Serialize)]
pub struct CaExpiry {
    pub name: Signer,
    /// The first expiry of the certificate that signs, among all nodes.
    pub expires: Timestamp,
    /// When the certificate from before the latest change expires, which old clients still hold.
    pub old_expires: Option<Timestamp>,
}

pub(crate) fn expiries(members: &[Member], rotation: Option<&Rotation>) -> Vec<CaExpiry> {
    let expiry_of = |name| {
        let facts = members.iter().filter_map(|it| it.report.as_ref()?.facts.signers.get(&name));
        let expires = facts.filter_map(|it| it.expires).min()?;
        let change = rotation.filter(|it| !it.is_aborting).and_then(|it| it.cas.get(&name));
        let old_expires = change.map(|it| it.old.validity().not_after).filter(|it| *it != expires);
        Some(CaExpiry { name, expires, old_expires })
    };
    Signer::CAS.into_iter().filter_map(expiry_of).collect()
}

/// Returns a problem for each CA that signs, and that expires soon.
pub(crate) fn expiring(
    cas: &[CaExpiry],
    rotation: Option<&Rotation>,
    now: Timestamp,
) -> Vec<Problem> {
    let fix = match rotation.is_some_and(Rotation::is_active) {
        true => {
            "let the change end or abort it, and then run certshift cluster extend if it still expires soon"
        }
        false => "certshift cluster extend",
    };
    let problems =
        cas.iter().filter_map(|ca| problem(ca.name, "has a certificate that", ca.expires, now));
    problems.map(|it| it.with_fix(fix)).collect()
}

/// `finish` would give up the old CAs for these, which may have spent their life in `Waiting`.
pub(crate) fn expiring_successors(rotation: &Rotation, now: Timestamp) -> Vec<Problem> {
    let fix = "run certshift cluster abort; or add --force, and then run certshift cluster extend";
    let problems = rotation.cas.iter().filter_map(|(signer, change)| {
        problem(*signer, "has a successor that", change.new.validity().not_after, now)
    });
    problems.map(|it| Problem { severity: Severity::Error, ..it.with_fix(fix) }).collect()
}

fn problem(signer: Signer, subject: &str, expires: Timestamp, now: Timestamp) -> Option<Problem> {
    let fault =
        Validity { not_before: Timestamp::MIN, not_after: expires }.fault(WARN_BEFORE, now)?;
    Some(fault.problem(&format!("the {signer}"), subject, now))
}
